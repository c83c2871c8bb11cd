// Writes what becomes of each test, a JSON line at a time.
"use strict";

const { openSync, realpathSync, writeSync } = require("fs");
const { join, relative } = require("path");
const { fileURLToPath } = require("url");

const { stringify } = JSON;
const folder = process.env.YB_TESTS_REPORTS;
const tree = folder && realpathSync(process.env.YB_TESTS_TREE);
// Far more than is shown, so that a secret in what is shown is whole and can be redacted.
const LONGEST_CAUSE = 10000;
let opened = 0;

module.exports = class Events {
  constructor(runner) {
    delete process.env.YB_TESTS_REPORTS;
    const name = `${runner}-${Date.now()}-${process.pid}-${opened++}.jsonl`;
    this.file = openSync(join(folder, name), "a");
    this.write({ event: "start" });
  }

  // With no titles, the event is about the whole file.
  test(event, path, titles, error) {
    const file = path && relative(tree, path.startsWith("file:") ? fileURLToPath(path) : path);
    const name = titles.filter(Boolean).join(" > ").split(tree).join("/workspace");
    const [message] = String((error && error.message) || error || "").split(/\n\s+at /);
    const why = message.slice(0, LONGEST_CAUSE).replace(/\s*\n\s*/g, " ");
    const id = [file, name].filter(Boolean).join("::");
    this.write({ event, id, file, why, marked: event === "skipped" });
  }

  progress(done, total) {
    if (total) this.write({ event: "progress", share: done / total });
  }

  finish() {
    this.write({ event: "finish" });
  }

  write(line) {
    writeSync(this.file, stringify(line) + "\n");
  }
};
