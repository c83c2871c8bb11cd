(() => {
  const report = document.getElementById("youbencha");
  // In pytest-html's page, the answer goes above the table of the environment.
  document.getElementById("environment-header")?.before(report);

  const dialog = report.querySelector(".yb-dialog");
  if (!dialog) return;
  const panel = dialog.querySelector(".yb-panel");
  const marks = [...report.querySelectorAll("button.yb-mark")];
  let current = null;
  let rows = null;

  // pytest-html keeps every row here, also those that its filters hide.
  function fromPytestHtml(id) {
    const data = document.getElementById("data-container");
    rows ??= data ? JSON.parse(data.dataset.jsonblob).tests : {};
    const extras = rows[id]?.at(-1)?.extras ?? [];
    return extras.filter((extra) => extra.format_type === "html").map((extra) => extra.content).join("");
  }

  function show(mark) {
    current = mark;
    const { trial, id, message } = mark.dataset;
    const header = dialog.querySelector("header");
    header.className = mark.classList[1];
    header.querySelector(".yb-badge").textContent = mark.title.replace(/^[^:]*: /, "");
    header.querySelector("h2").textContent = id;
    panel.innerHTML = document.getElementById(`yb-trial-${trial}`)?.innerHTML ?? fromPytestHtml(id);
    if (!panel.hasChildNodes()) {
      for (const text of [message, "This page holds no checks, diff or transcript for this trial."]) {
        if (text) panel.appendChild(document.createElement("p")).textContent = text;
      }
    }
    if (!dialog.open) dialog.showModal();
    panel.scrollTop = 0;
  }

  function step(by) {
    const visible = marks.filter((mark) => !mark.closest("tr").hidden);
    show(visible.at((visible.indexOf(current) + by) % visible.length));
  }

  report.addEventListener("click", ({ target }) => {
    if (target.matches("button.yb-mark")) show(target);
    else if (target === dialog || target.dataset.step === "0") dialog.close();
    else if (target.dataset.step) step(Number(target.dataset.step));
  });
  dialog.addEventListener("close", () => current.focus());

  report.querySelector(".yb-filter")?.addEventListener("input", ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    for (const row of report.querySelectorAll(".yb-grid tbody tr")) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    }
  });
})();
