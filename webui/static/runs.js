// The run list: live arrival, ticking two runs to compare, moving by keyboard, and importing dropped files.
import { $, $$, ask, csrf, isPlainClick, isShortcut, newer, on, poll, swap } from "./page.js";

const results = $("#results");
const rows = (within = results) => $$("tr[data-row]", within);

// Ticks outlast paging and searching, since the two runs are seldom side by side.
const ticked = new Map(JSON.parse(sessionStorage.getItem("spanreel.ticked")));

function showTicks() {
  sessionStorage.setItem("spanreel.ticked", JSON.stringify([...ticked]));
  for (const row of rows()) $("input", row).checked = ticked.has(row.dataset.row);
  const link = $("#ticked a");
  $("#ticked").hidden = !ticked.size;
  $("#ticked span").textContent = ticked.size === 2 ? "2 runs ticked" : "Tick one more run to compare";
  link.hidden = ticked.size < 2;
  if (ticked.size < 2) return;
  const [left, right] = [...ticked].sort((a, b) => a[1] - b[1]).map(([key]) => key.split(" "));
  const projects = left[0] === right[0] ? `project_id=${left[0]}` : `left_project_id=${left[0]}&right_project_id=${right[0]}`;
  link.href = `${link.dataset.base}?left=${left[1]}&right=${right[1]}&${projects}`;
}

on("change", "tr[data-row] input", (box) => {
  const { row, start } = box.closest("tr").dataset;
  if (!box.checked) ticked.delete(row);
  else if (ticked.set(row, Number(start)).size > 2) ticked.delete(ticked.keys().next().value);
  showTicks();
});
on("click", "#ticked a", () => sessionStorage.removeItem("spanreel.ticked"));
on("click", "#ticked button", () => {
  ticked.clear();
  showTicks();
});

on("click", "tr[data-row] td:not(.tick)", (cell, event) => {
  if (!event.target.closest("a") && isPlainClick(event) && getSelection().isCollapsed) $(".title", cell.parentNode).click();
});

document.addEventListener("keydown", (event) => {
  if (!results || !isShortcut(event)) return;
  const row = event.target.closest("tr[data-row]");
  const step = { j: 1, k: -1, ...(row && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  if (step) {
    event.preventDefault();
    rows()[rows().indexOf(row) + step]?.querySelector(".title").focus();
  } else if (event.key === "x" && row) $("input", row).click();
});

let waiting = null;

function arrivals(fresh) {
  const known = new Set(rows().map((row) => row.dataset.row));
  return rows(fresh).filter((row) => !known.has(row.dataset.row));
}

function show(fresh) {
  for (const row of arrivals(fresh)) row.classList.add("arrived");
  swap(results, fresh);
  showTicks();
  waiting = null;
  $("#arrivals").hidden = true;
}

async function refresh({ now = false } = {}) {
  const fresh = await newer(results);
  if (!fresh) return;
  const count = arrivals(fresh).length;
  // Rows must not move under a pointer that is about to click one.
  const aiming = matchMedia("(hover: hover)").matches && $("tbody:hover", results);
  if (now || !count || !(aiming || scrollY > 0)) return show(fresh);
  waiting = fresh;
  $("#arrivals").textContent = `Show ${count}${count === rows(fresh).length ? "+" : ""} new ${count === 1 ? "run" : "runs"}`;
  $("#arrivals").hidden = false;
}

on("click", "#arrivals", () => {
  show(waiting);
  scrollTo(0, 0);
});
on("click", "[data-live-switch]", (button) => (button.ariaPressed = button.ariaPressed !== "true"));

if (results) {
  showTicks();
  poll(results, 2000, () => $("[data-live-switch]").ariaPressed === "true" && refresh());
}

const picker = $("[data-import]");
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

async function importFile(file) {
  const note = $("#imports").appendChild(document.createElement("p"));
  const say = (tone, text) => Object.assign(note, { className: `notice ${tone}`, textContent: `${file.name}: ${text}` });
  say("busy", "reading…");
  try {
    let last = {};
    const headers = { ...csrf, "Content-Type": "application/octet-stream" };
    for await (last of jsonLines(await ask(picker.dataset.import, { method: "POST", headers, body: file }))) {
      if (last.error) throw new Error(last.error.message);
      if (last.total) say("busy", `storing, ${Math.floor((100 * last.done) / last.total)}%`);
    }
    if (!last.result) throw new Error("the import was cut off. Import the file again.");
    const { run_count, span_count, remapped_count, runs, notices } = last.result;
    const copies = remapped_count ? [`${counted(remapped_count, "run")} got a new id, since the old one was taken.`] : [];
    const imported = `imported ${counted(run_count, "run")} with ${counted(span_count, "span")}.`;
    say(notices.length || !run_count ? "warn" : "good", [imported, ...copies, ...notices].join(" "));
    if (!runs.length) return;
    // Imported runs keep their own times, so they may lie pages away.
    const ids = runs.slice(0, 50).map(({ id }) => ["id", id]);
    const textContent = ids.length < run_count ? `Show ${ids.length} of them` : "Show";
    note.append(Object.assign(document.createElement("a"), { href: `?${new URLSearchParams(ids)}`, textContent }));
  } catch (error) {
    say("bad", error.message);
  }
}

async function importFiles(files) {
  $("#imports").replaceChildren();
  for (const file of files) await importFile(file);
  picker.value = "";
  if (results) await refresh({ now: true });
}

if (picker) {
  on("click", "[data-import-button]", () => picker.click());
  picker.addEventListener("change", () => importFiles([...picker.files]));
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") importFiles([...event.dataTransfer.files]);
    });
  }
}
