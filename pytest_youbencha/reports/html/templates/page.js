// Opens attempts in the dialog, and keeps the address bar in step with it.
// An address is #KEY, #KEY/vs/OTHER-KEY or #KEY/vs/reference.
(() => {
  const report = document.getElementById("youbencha");
  const attempts = JSON.parse(document.getElementById("yb-attempts").textContent);
  const byKey = new Map(attempts.map((attempt) => [attempt.key, attempt]));
  const dialog = report.querySelector("dialog");
  const part = (name) => dialog.querySelector(`.yb-${name}`);
  const panes = part("panes");
  const filter = report.querySelector(".yb-filter");
  const REFERENCE = "reference";
  const addToHistory = history.pushState.bind(history);
  let shown = null;

  function element(tag, className, text = "") {
    return Object.assign(document.createElement(tag), { className, textContent: text });
  }

  // pytest-html's page has no viewport and no language, and starts with a table of versions.
  function fitIntoPytestHtml() {
    const viewport = document.createElement("meta");
    viewport.name = "viewport";
    viewport.content = "width=device-width, initial-scale=1";
    document.head.append(viewport);
    document.documentElement.lang ||= "en";
    // Its script adds an entry to the history at each load and filter, and Back undoes none.
    history.pushState = (_state, _title, url) => history.replaceState(history.state, "", url);
    document.body.classList.add("yb-page");
    document.getElementById("title")?.after(report);
    const fold = report.querySelector(".yb-rows");
    const theirs = element("div", "yb-theirs");
    if (!fold.open) drawRowsOnlyWhenOpened(fold);
    document.addEventListener("DOMContentLoaded", () => {
      while (report.nextElementSibling) theirs.append(report.nextElementSibling);
      fold.append(theirs);
      report.after(fold);
    });
  }

  // pytest-html's script draws all of its rows at once, which takes many seconds for thousands.
  // It comes after ours, and the browser tells an observer of a script before it runs it.
  function drawRowsOnlyWhenOpened(fold) {
    const observer = new MutationObserver(() => {
      const script = document.querySelector("#data-container + script");
      if (!script) return;
      observer.disconnect();
      script.type = "text/plain";
      const run = () => script.replaceWith(element("script", "", script.textContent));
      fold.addEventListener("toggle", run, { once: true });
    });
    observer.observe(document.body, { childList: true, subtree: true });
  }

  function parse(hash) {
    const [key, , otherKey] = hash.slice(1).split("/");
    const attempt = byKey.get(key);
    if (!attempt) return null;
    const wantsReference = otherKey === REFERENCE && attempt.reference;
    const other = wantsReference ? REFERENCE : byKey.get(otherKey);
    return { attempt, other, lacksOther: Boolean(otherKey) && !other };
  }

  function address(attempt, other) {
    return other ? `#${attempt.key}/vs/${other.key ?? other}` : `#${attempt.key}`;
  }

  // The markup comes from our templates, which have escaped everything that users wrote.
  function stored(id) {
    const holder = element("div", "");
    holder.innerHTML = document.getElementById(id)?.textContent ?? "";
    return holder.firstElementChild;
  }

  function pane(attempt) {
    let article = stored(`yb-trial-${attempt.key}`);
    if (!article) {
      article = element("article", "yb-trial");
      const about = element("section", "yb-about");
      if (attempt.message) about.append(element("pre", "yb-fault", attempt.message));
      about.append(element("p", "yb-muted", "This page has no checks, diff or actions for it."));
      article.append(about);
    }
    const badge = element("span", "yb-badge", attempt.status);
    badge.dataset.tone = attempt.outcome;
    const title = element("h3", "yb-pane-title", ` ${attempt.name}`);
    title.prepend(badge);
    article.querySelector(".yb-about").prepend(title);
    return article;
  }

  function offerPartners(attempt, other) {
    const options = [new Option(other ? "Show alone" : "Compare with…", "")];
    if (attempt.reference) options.push(new Option("The reference", REFERENCE));
    for (const partner of attempts) {
      if (partner !== attempt && (partner.task === attempt.task || partner === other)) {
        options.push(new Option(`${partner.name}: ${partner.status}`, partner.key));
      }
    }
    part("partner").replaceChildren(...options);
    part("partner").value = other?.key ?? other ?? "";
    part("partner").hidden = options.length === 1;
  }

  function render() {
    const wanted = parse(location.hash);
    const name = location.hash.slice(1);
    const missing = report.querySelector(".yb-missing");
    missing.hidden = Boolean(wanted || !name || document.getElementById(name));
    if (!wanted) {
      if (dialog.open) dialog.close();
      if (!missing.hidden) missing.scrollIntoView({ block: "nearest" });
      return;
    }
    const { attempt, other } = (shown = wanted);
    part("badge").textContent = attempt.status;
    part("badge").dataset.tone = attempt.outcome;
    part("title").textContent = attempt.task;
    part("subtitle").textContent = attempt.name;
    part("said").textContent = `${attempt.task}, ${attempt.name}: ${attempt.status}`;
    // A button that is disabled outright would lose the focus, and the keys with it.
    part("next-failure").setAttribute("aria-disabled", !neighbour(1, didNotPass));
    part("copy").textContent = "Copy link";
    offerPartners(attempt, other);
    panes.replaceChildren(pane(attempt));
    if (other) panes.append(other === REFERENCE ? stored(attempt.reference) : pane(other));
    if (wanted.lacksOther) {
      panes.prepend(element("p", "yb-fault", "This page lacks what the link sets beside it."));
    }
    dialog.dataset.beside = other === REFERENCE ? REFERENCE : other ? "attempt" : "";
    if (!dialog.open) {
      dialog.showModal();
      panes.focus();
    } else if (!dialog.contains(document.activeElement)) {
      panes.focus();
    }
    panes.scrollTop = 0;
  }

  // Only opening adds an entry to the history, so that Back always closes the dialog.
  function go(hash) {
    if (dialog.open) history.replaceState(history.state, "", hash);
    else addToHistory({ openedHere: true }, "", hash);
    render();
  }

  function forgetAddress() {
    history.replaceState(null, "", location.pathname + location.search);
  }

  function didNotPass(attempt) {
    return attempt.outcome === "failed" || attempt.outcome === "error";
  }

  function passesFilter(task) {
    return task.toLowerCase().includes(filter?.value.trim().toLowerCase() ?? "");
  }

  function neighbour(direction, wanted = () => true) {
    const start = attempts.indexOf(shown.attempt);
    for (let distance = 1; distance < attempts.length; distance++) {
      const attempt = attempts.at((start + direction * distance) % attempts.length);
      if (wanted(attempt) && passesFilter(attempt.task)) return attempt;
    }
    return null;
  }

  // What stands beside the attempt stays, as long as it belongs to the same task.
  function step(direction, wanted) {
    const next = neighbour(direction, wanted);
    if (!next) return;
    const keep = next.task === shown.attempt.task && next !== shown.other;
    go(address(next, keep && shown.other));
  }

  async function copyLink() {
    try {
      await navigator.clipboard.writeText(location.href);
      part("copy").textContent = part("said").textContent = "Copied";
    } catch {
      part("copy").textContent = part("said").textContent = "Copy the address bar";
    }
  }

  part("previous").addEventListener("click", () => step(-1));
  part("next").addEventListener("click", () => step(1));
  part("next-failure").addEventListener("click", () => step(1, didNotPass));
  part("copy").addEventListener("click", copyLink);
  part("close").addEventListener("click", () => dialog.close());
  part("partner").addEventListener("change", ({ target }) => {
    go(address(shown.attempt, target.value));
  });

  dialog.addEventListener("keydown", (event) => {
    const modified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
    if (modified || event.target.matches("select")) return;
    const page = 0.9 * panes.clientHeight;
    const action = {
      ArrowLeft: () => step(-1),
      ArrowRight: () => step(1),
      n: () => step(1, didNotPass),
      PageDown: () => panes.scrollBy(0, page),
      PageUp: () => panes.scrollBy(0, -page),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });

  // A drag that selects text may start or end on the backdrop, and must not close the dialog.
  let pressedOnBackdrop = false;
  dialog.addEventListener("pointerdown", ({ target }) => (pressedOnBackdrop = target === dialog));
  dialog.addEventListener("pointerup", ({ target }) => (pressedOnBackdrop &&= target === dialog));
  dialog.addEventListener("click", () => pressedOnBackdrop && dialog.close());

  dialog.addEventListener("close", () => {
    if (dialog.open) return;
    pressedOnBackdrop = false;
    if (parse(location.hash)) {
      if (history.state?.openedHere) history.back();
      else forgetAddress();
    }
    // Whoever came from the grid goes on from the attempt that they saw last.
    const focused = document.activeElement;
    if (focused === document.body || focused.closest(".yb-grid, dialog")) {
      report.querySelector(`.yb-grid a[href="${address(shown.attempt)}"]`)?.focus();
    }
  });

  document.addEventListener("click", (event) => {
    const hash = event.target.closest("a[href^='#']")?.hash;
    if (!hash || !parse(hash) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(hash);
  });
  window.addEventListener("popstate", render);

  // The grid is one stop for the Tab key, and the arrows move within it.
  function setUpGrid(grid) {
    const marksOf = (row) => [...row.querySelectorAll("a")];
    const visibleRows = () => [...grid.tBodies[0].rows].filter((row) => !row.hidden);
    let stop = null;
    function makeStop(mark) {
      if (!mark) return;
      if (stop) stop.tabIndex = -1;
      stop = mark;
      stop.tabIndex = 0;
    }
    for (const mark of marksOf(grid)) mark.tabIndex = -1;
    makeStop(grid.querySelector("a"));
    grid.addEventListener("focusin", ({ target }) => makeStop(target.closest("a")));
    grid.addEventListener("keydown", (event) => {
      const moves = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
      if (!moves[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      const [down, right] = moves[event.key];
      const row = event.target.closest("tr");
      const rows = visibleRows();
      const marks = marksOf(rows[rows.indexOf(row) + down] ?? row);
      marks[Math.min(marksOf(row).indexOf(event.target) + right, marks.length - 1)]?.focus();
    });
    filter?.addEventListener("input", () => {
      for (const row of grid.tBodies[0].rows) row.hidden = !passesFilter(row.dataset.task);
      makeStop(visibleRows()[0]?.querySelector("a"));
    });
  }

  if (report.querySelector(".yb-rows")) fitIntoPytestHtml();
  report.querySelectorAll(".yb-grid").forEach(setUpGrid);

  // Whoever follows a link gets an entry for Back to close the attempt. A reload has it already.
  document.addEventListener("DOMContentLoaded", () => {
    const arrivedAt = location.hash;
    if (parse(arrivedAt) && !history.state?.openedHere) {
      forgetAddress();
      go(arrivedAt);
    } else {
      render();
    }
  });
})();
