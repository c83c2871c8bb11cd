// A vitest reporter that reports each test. It is run from a node_modules folder beside this file.
import { createRequire } from "node:module";

const OUTCOMES = { pass: "passed", fail: "failed", skip: "skipped", todo: "skipped" };

export default class {
  onInit(vitest) {
    const Events = createRequire(import.meta.url)("../node_events.cjs");
    this.vitest = vitest;
    this.events = new Events("vitest");
  }

  // vitest calls these two from version 3 on.
  onTestRunStart(files) {
    [this.ended, this.total] = [0, files.length];
    this.events.progress(0, this.total);
  }

  onTestModuleEnd() {
    this.events.progress(++this.ended, this.total);
  }

  // vitest 4 calls only the first of these two, and vitest 2 only the second.
  onTestRunEnd() {
    this.onFinished();
  }

  onFinished() {
    if (this.done) return;
    this.done = true;
    for (const file of this.vitest.state.getFiles()) this.report(file.filepath, file, []);
    this.events.finish();
  }

  report(path, task, titles) {
    const { state, errors = [] } = task.result ?? {};
    if (!task.tasks) {
      this.events.test(OUTCOMES[state ?? task.mode] ?? "running", path, titles, errors[0]);
      return;
    }
    if (errors.length) {
      const hasNoTests = !titles.length && !task.tasks.length;
      this.events.test(hasNoTests ? "uncollected" : "failed", path, titles, errors[0]);
    }
    for (const inner of task.tasks) this.report(path, inner, [...titles, inner.name]);
  }
}
