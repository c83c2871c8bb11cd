// A jest reporter that reports each test.
"use strict";

const Events = require("./node_events.cjs");

const OUTCOMES = { passed: "passed", failed: "failed" };

module.exports = class {
  onRunStart({ numTotalTestSuites }) {
    this.events = new Events("jest");
    [this.done, this.total] = [0, numTotalTestSuites];
    this.events.progress(0, this.total);
  }

  onTestResult({ path }, { testExecError, testResults }) {
    this.events.progress(++this.done, this.total);
    if (testExecError) {
      this.events.test(testResults.length ? "failed" : "uncollected", path, [], testExecError);
    }
    for (const { ancestorTitles, failureMessages, status, title } of testResults) {
      const titles = [...ancestorTitles, title];
      this.events.test(OUTCOMES[status] || "skipped", path, titles, failureMessages[0]);
    }
  }

  onRunComplete() {
    this.events.finish();
  }

  getLastError() {}
};
