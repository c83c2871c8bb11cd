// Loaded into every Node process. Makes node:test, jest, vitest and mocha report each test.
"use strict";

const { existsSync, realpathSync } = require("fs");
const Module = require("module");
const { delimiter, join, resolve } = require("path");

function watchJest() {
  const reporter = [join(__dirname, "jest_reporter.cjs"), {}];
  // The --reporters option would put out the ones that the project has configured.
  const withReporter = (read) => {
    const reporters = [...(read.globalConfig.reporters || [["default", {}]]), reporter];
    return { ...read, globalConfig: Object.freeze({ ...read.globalConfig, reporters }) };
  };
  const load = Module._load;
  Module._load = function (request) {
    const loaded = load.apply(this, arguments);
    if (request !== "jest-config" || !loaded.readConfigs || !process.env.YB_TESTS_REPORTS) {
      return loaded;
    }
    const readConfigs = (...given) => {
      const read = loaded.readConfigs(...given);
      return read.then ? read.then(withReporter) : withReporter(read);
    };
    return Object.create(loaded, { readConfigs: { value: readConfigs } });
  };
}

function watchVitest(script) {
  // Before 0.25 it may exit or hang at a reporter from outside the tree. Other evidence decides.
  const [major, minor] = require(join(script, "..", "package.json")).version.split(".");
  if (major === "0" && Number(minor) < 25) return;
  const { argv } = process;
  const options = [`--reporter=${join(__dirname, "node_modules", "vitest_reporter.mjs")}`];
  if (!argv.some((word) => word.startsWith("--reporter"))) options.push("--reporter=default");
  argv.splice(argv.includes("--") ? argv.indexOf("--") : argv.length, 0, ...options);
}

function watchMocha(folder, Events) {
  const mocha = require(folder);
  const { prototype } = mocha.Runner || mocha.default.Runner;
  const outcomes = { test: "running", pass: "passed", fail: "failed", pending: "skipped" };
  const { emit } = prototype;
  let [events, outermost, done] = [null, null, 0];
  const note = (outcome, test, error) =>
    events.test(outcome, test.file || (test.parent || {}).file, test.titlePath(), error);
  prototype.emit = function (event, test, error) {
    if (event === "start" && !outermost) {
      [events, outermost] = [new Events("mocha"), this];
    } else if (this === outermost && event === "end") {
      events.finish();
      outermost = null;
    } else if (this === outermost && outcomes[event]) {
      note(outcomes[event], test, error);
      if (event === "test") events.progress(done++, this.total);
    }
    return emit.apply(this, arguments);
  };
}

function isWholeFile(test) {
  return resolve(test.name) === resolve(test.file || test.name) && existsSync(test.name);
}

// A reporter given in NODE_OPTIONS would clash with the command's own, and stop an older Node.
// So this listens to the stream on which node:test tells its reporters.
function watchNodeTest(script, Events) {
  const { Readable, Stream } = require("stream");
  const isChild = Boolean(process.env.NODE_TEST_CONTEXT);
  const titles = [];
  let events = isChild ? new Events("node") : null;
  let [outermost, waiting, failed, crash] = [null, 0, false, null];
  let startsChildren = false;

  function note(type, test) {
    if (type === "test:enqueue") waiting += 1;
    if (type === "test:start") titles.splice(test.nesting, Infinity, test.name);
    if (type !== "test:pass" && type !== "test:fail") return;
    waiting -= 1;
    const { error, type: kind } = test.details || {};
    if (kind === "suite" && (!error || error.failureType === "subtestsFailed")) return;
    let outcome = type === "test:pass" ? "passed" : "failed";
    if (test.skip || test.todo) outcome = "skipped";
    failed = failed || outcome === "failed";
    const path = [...titles.slice(0, test.nesting), test.name];
    events.test(outcome, isChild ? script : test.file || script, path, error);
  }

  Readable.prototype.emit = function (type, test) {
    // A script that calls run() queues whole files, and each file's own process reports.
    if (type === "test:enqueue" && !events && isWholeFile(test)) startsChildren = true;
    if (typeof type === "string" && type.startsWith("test:") && !startsChildren) {
      events = events || new Events("node");
      outermost = outermost || this;
      if (this === outermost) note(type, test);
    }
    return Stream.prototype.emit.apply(this, arguments);
  };
  process.on("uncaughtExceptionMonitor", (error) => (crash = error));
  process.on("exit", (code) => {
    if (!events) return;
    if (code && !failed) events.test(outermost ? "failed" : "uncollected", script, [], crash);
    if (code || waiting <= 0) events.finish();
  });
}

function watch() {
  const Events = require("./node_events.cjs");
  const script = existsSync(process.argv[1] || "") ? realpathSync(process.argv[1]) : "";
  const mocha = /^(.*\/node_modules\/mocha)\/(bin|lib\/cli)\//.exec(script);
  const options = process.execArgv.join(" ");
  const startsChildren = /(^| )--test( |$)/.test(options) && !/isolation[= ]none/.test(options);

  // The shim took itself off PATH, but a script of package.json may set NODE_OPTIONS afresh.
  const shim = join(__dirname, "shims", "node");
  const path = (process.env.PATH || "").split(delimiter);
  if (!path.includes(shim)) process.env.PATH = [shim, ...path].join(delimiter);

  if (/\/vitest\/vitest\.mjs$/.test(script)) {
    watchVitest(script);
  } else if (mocha) {
    watchMocha(mocha[1], Events);
  } else if (process.env.NODE_TEST_CONTEXT || !startsChildren) {
    watchJest();
    watchNodeTest(script, Events);
  }
}

if (process.env.YB_TESTS_REPORTS && require("worker_threads").isMainThread) watch();
