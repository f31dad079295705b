// A run's page: joins the waterfall to the side panel, the address, the search box and the keyboard.
import { $, $$, ask, bodyAt, fragment, isPlainClick, isShortcut, newer, on, poll, swap } from "./page.js";
import { Waterfall } from "./waterfall.js";

const MARKS_A_REQUEST = 20;

const tree = $("#tree");
const panel = $("#panel");
const search = $("[data-search]");
const withSpan = (url, row) => `${url}&span=${encodeURIComponent(row.id)}`;
const failure = (error) => Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: error.message });
const waterfall = new Waterfall(tree, (row) => withSpan(tree.dataset.page, row), wantMarks);

let marksTimer;
function wantMarks(inView) {
  clearTimeout(marksTimer);
  const rows = inView.filter((row) => row.events > row.marks.length && !row.asked).slice(0, MARKS_A_REQUEST);
  if (!rows.length) return;
  marksTimer = setTimeout(async () => {
    for (const row of rows) row.asked = true;
    // The rows say how many events they have either way, so a failure here needs no message.
    const found = await ask(rows.reduce(withSpan, tree.dataset.marks)).then((answer) => answer.json(), () => []);
    for (const [id, marks] of found) {
      const row = rows.find((each) => each.id === id);
      waterfall.addMarks(row, marks.map(([ms, name]) => [row.start + ms, name]));
    }
    wantMarks(inView);
  }, 100);
}

let wholeRun;
let zoomed = null;

function drawAxis() {
  const ticks = zoomed ? [[0, `${zoomed.duration} of ${zoomed.name}`]] : JSON.parse($("#rows").dataset.ticks);
  $("#axis").replaceChildren(
    ...ticks.map(([ms, label]) => {
      const tick = Object.assign(document.createElement("span"), { textContent: label });
      tick.style.left = `${(100 * ms) / (wholeRun.length || 1)}%`;
      return tick;
    }),
  );
}

function zoom() {
  zoomed = zoomed ? null : waterfall.selected;
  waterfall.zoom(zoomed ?? wholeRun);
  $("#zoom").textContent = zoomed ? "Zoom out" : "Zoom in";
  drawAxis();
}

/** A lone root is left out, since folding it would hide everything. */
function branches() {
  const roots = waterfall.rows.filter((row) => !row.depth).length;
  return waterfall.rows.filter((row) => row.children && (row.depth || roots > 1));
}

function loadRows() {
  wholeRun = { start: 0, length: Number($("#rows").dataset.length) };
  waterfall.load(JSON.parse($("#rows").textContent), zoomed ?? wholeRun);
  drawAxis();
  $("#next-failure").hidden = !waterfall.rows.some((row) => row.state === "failed");
  $("#fold").hidden = $("#zoom").hidden = !branches().length;
  tree.hidden = !waterfall.rows.length;
  if (search.value) find(search.value);
}

let request;
let panelTimer;
async function showPanel(row) {
  history.replaceState(null, "", withSpan(tree.dataset.page, row));
  const form = $(".annotate");
  if (form) form.action = withSpan(form.action.split("&span=")[0], row);
  // Someone who is stepping through raw attributes wants them open on the next span too.
  const title = (section) => $("summary", section).firstChild.textContent;
  const opened = new Set($$(".section[open][data-chosen]", panel).map(title));
  request = new AbortController();
  try {
    panel.replaceChildren(...(await fragment(withSpan(tree.dataset.panel, row), { signal: request.signal })));
  } catch (error) {
    if (error.name === "AbortError") return;
    panel.replaceChildren(failure(error));
  }
  for (const section of $$(".section", panel).filter((each) => opened.has(title(each)))) {
    section.open = true;
    section.dataset.chosen = "";
  }
  panel.scrollTop = 0;
  panel.ariaBusy = false;
}
on("click", "#panel .section > summary", (summary) => (summary.parentNode.dataset.chosen = ""));

/** A key that is held down skips the panels in between. */
function select(row, delay = 0) {
  if (!row) return;
  const same = row === waterfall.selected;
  waterfall.select(row);
  if (same) return;
  request?.abort();
  clearTimeout(panelTimer);
  panel.ariaBusy = true;
  panelTimer = setTimeout(() => showPanel(row), delay);
}

/** Where the panel lies under the tree, choosing a span must bring it into view. */
function revealPanel() {
  if (panel.offsetLeft === $(".waterfall").offsetLeft) panel.scrollIntoView({ behavior: "smooth" });
}

let matches = [];
function find(query) {
  search.value = query;
  matches = waterfall.search(query);
  $("#found").textContent = query.trim() ? `${matches.length.toLocaleString("en")} found` : "";
  if (!query && waterfall.selected) waterfall.select(waterfall.selected);
}

function selectNext(rows, backwards = false) {
  const at = waterfall.selected?.index ?? -1;
  select(backwards ? (rows.findLast((row) => row.index < at) ?? rows.at(-1)) : (rows.find((row) => row.index > at) ?? rows[0]));
}

function nextFailure() {
  if (search.value) find("");
  selectNext(waterfall.rows.filter((row) => row.state === "failed"));
}

search.addEventListener("input", () => find(search.value));
search.addEventListener("keydown", (event) => {
  if (event.key === "Enter") selectNext(matches, event.shiftKey);
  if (event.key === "ArrowDown" || (event.key === "Escape" && !search.value)) tree.focus();
});

tree.addEventListener("click", (event) => {
  const row = waterfall.rowOf(event.target);
  if (!row || !isPlainClick(event)) return;
  event.preventDefault();
  tree.focus({ preventScroll: true });
  if (row.children && event.target.closest(".twisty")) return waterfall.fold([row], !row.folded);
  select(row);
  revealPanel();
});

on("click", "a[data-span]", (link, event) => {
  const row = waterfall.find(new URL(link.href).searchParams.get("span"));
  if (!row || !isPlainClick(event)) return;
  event.preventDefault();
  find("");
  select(row);
  tree.focus({ preventScroll: true });
  revealPanel();
});

on("click", "#next-failure", nextFailure);
on("click", "#zoom", zoom);
on("click", "#fold", (button) => {
  const folded = button.textContent === "Collapse all";
  waterfall.fold(folded ? branches() : waterfall.rows, folded);
  button.textContent = folded ? "Expand all" : "Collapse all";
});

function move(by) {
  const { shown, selected } = waterfall;
  select(shown[Math.min(Math.max(shown.indexOf(selected) + by, 0), shown.length - 1)], 60);
}

const ANYWHERE = { j: () => move(1), k: () => move(-1), e: nextFailure, z: zoom };
const IN_THE_TREE = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(15),
  PageUp: () => move(-15),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowLeft: (row) => (row.children && !row.folded ? waterfall.fold([row], true) : select(row.parent)),
  ArrowRight: (row) => (row.folded ? waterfall.fold([row], false) : row.children && move(1)),
  Enter: () => panel.focus(),
};

document.addEventListener("keydown", (event) => {
  if (!isShortcut(event) || !waterfall.selected) return;
  if (event.key === "Escape" && panel.contains(event.target)) return tree.focus();
  const act = ANYWHERE[event.key] ?? (event.target === tree && IN_THE_TREE[event.key]);
  if (!act) return;
  event.preventDefault();
  act(waterfall.selected);
});

function start(selectedId) {
  loadRows();
  const first = waterfall.find(decodeURIComponent(selectedId));
  if (first) waterfall.select(first);
  tree.dataset.ready = "";
  poll($("#summary"), 2000, async () => {
    const fresh = await newer($("#summary"));
    if (!fresh) return;
    swap($("#summary"), fresh);
    loadRows();
    if (!waterfall.selected) select(waterfall.rows[0]);
  });
}

/** A large run's page comes without its steps, and takes them from a full copy of itself. */
function complete(full) {
  swap($("#summary"), $("#summary", full));
  for (const part of ["#panel", ".workspace > .rest"]) $(part).replaceChildren(...$(part, full).childNodes);
  $("#waiting").remove();
  panel.hidden = false;
  start($("#tree", full).dataset.selected);
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

if ($("#steps")) bodyAt($("#steps").href).then(complete, (error) => $("#waiting").replaceWith(failure(error)));
else start(tree.dataset.selected);
