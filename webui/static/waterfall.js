// The span tree. Only the rows in view exist in the page, so its size does not matter.

const ROW_HEIGHT = 28;
const SPARE_ROWS = 8;
const DEEPEST_INDENT = 12;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("class", `icon ${name}`);
  svg.ariaHidden = true;
  svg.appendChild(document.createElementNS(svg.namespaceURI, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

export class Waterfall {
  rows = [];
  /** The rows that neither a fold nor the search hides. */
  shown = [];
  selected = null;
  #byId = new Map();
  #drawn = new Map();
  #query = "";
  #drawIsDue = false;

  /** `linkOf` gives a row's address, and `onDraw` hears which rows came into view. */
  constructor(tree, linkOf, onDraw) {
    Object.assign(this, { tree, linkOf, onDraw, canvas: tree.firstElementChild });
    tree.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(tree);
  }

  /** Takes rows as `Row` in waterfall.py lists them. Folds and the selection carry over. */
  load(table, range) {
    const before = this.#byId;
    const path = [];
    this.range = range;
    this.#byId = new Map();
    this.rows = table.map((fields, index) => {
      const [id, name, detail, depth, role, state, start, length, duration, events, tokens, cost, gaps, marks] = fields;
      const row = { index, id, name, detail, depth, role, state, start, length, duration, events, tokens, cost, gaps, marks };
      row.parent = depth ? path[depth - 1] : null;
      row.folded = before.get(id)?.folded ?? false;
      row.children = 0;
      if (row.parent) row.place = ++row.parent.children;
      path[depth] = row;
      this.#byId.set(id, row);
      return row;
    });
    this.selected = this.find(this.selected?.id);
    this.#layOut();
  }

  find(id) {
    return this.#byId.get(id) ?? null;
  }

  rowOf(node) {
    return this.rows[node.closest("[role=treeitem]")?.dataset.index];
  }

  /** Keeps the rows that match, and the way to them. Returns the matches. */
  search(query) {
    this.#query = query.trim().toLowerCase();
    this.#layOut();
    this.tree.scrollTop = 0;
    return this.#query ? this.rows.filter((row) => row.matches) : [];
  }

  fold(rows, folded) {
    for (const row of rows) row.folded = folded && row.children > 0;
    this.#layOut();
  }

  /** Makes the bars' track cover `range.length` ms from `range.start`. */
  zoom(range) {
    this.range = range;
    this.#layOut();
  }

  select(row) {
    const earlier = this.selected;
    this.selected = row;
    if (!this.shown.includes(row)) {
      for (let above = row.parent; above; above = above.parent) above.folded = false;
      this.#layOut();
    }
    const top = this.shown.indexOf(row) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.tree;
    const distance = Math.max(scrollTop - top, top + ROW_HEIGHT - scrollTop - clientHeight);
    if (distance > ROW_HEIGHT) this.tree.scrollTop = top - clientHeight / 2;
    else if (distance > 0) this.tree.scrollTop += top < scrollTop ? -distance : distance;
    this.#drawn.get(earlier)?.setAttribute("aria-selected", false);
    this.#drawn.get(row)?.setAttribute("aria-selected", true);
    this.#drawSoon();
  }

  addMarks(row, marks) {
    row.marks.push(...marks);
    this.#drawn.get(row)?.querySelector(".track").append(...marks.map((mark) => this.#mark(mark)));
  }

  #layOut() {
    const query = this.#query;
    for (const row of this.rows) {
      row.leads = false;
      row.matches = query !== "" && (`${row.name} ${row.detail} ${row.state}`.toLowerCase().includes(query) || row.id.toLowerCase() === query);
      if (row.matches) for (let above = row.parent; above && !above.leads; above = above.parent) above.leads = true;
      row.covered = row.parent !== null && (row.parent.folded || row.parent.covered);
    }
    this.shown = this.rows.filter((row) => (query ? row.matches || row.leads : !row.covered));
    this.canvas.style.height = `${this.shown.length * ROW_HEIGHT}px`;
    this.canvas.replaceChildren();
    this.#drawn.clear();
    this.#drawSoon();
  }

  /** Loading, searching and selecting often come together, and only the rows that end up in view matter. */
  #drawSoon() {
    if (!this.#drawIsDue) queueMicrotask(() => this.#draw());
    this.#drawIsDue = true;
  }

  #draw() {
    this.#drawIsDue = false;
    const first = Math.max(Math.floor(this.tree.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const inView = this.shown.slice(first, first + Math.ceil(this.tree.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    const wanted = new Set(inView);
    for (const [row, node] of this.#drawn) {
      if (!wanted.has(row) && this.#drawn.delete(row)) node.remove();
    }
    let previous = null;
    inView.forEach((row, offset) => {
      if (!this.#drawn.has(row)) {
        const node = this.#node(row);
        node.style.top = `${(first + offset) * ROW_HEIGHT}px`;
        this.#drawn.set(row, node);
        this.canvas.insertBefore(node, previous ? previous.nextSibling : this.canvas.firstChild);
      }
      previous = this.#drawn.get(row);
    });
    if (this.#drawn.has(this.selected)) this.tree.setAttribute("aria-activedescendant", `row-${this.selected.index}`);
    else this.tree.removeAttribute("aria-activedescendant");
    this.onDraw(inView);
  }

  #percent(ms) {
    return Math.min(Math.max((100 * (ms - this.range.start)) / (this.range.length || 1), 0), 100);
  }

  #isOutside(from, to) {
    return to < this.range.start || from > this.range.start + this.range.length + 1e-6;
  }

  #mark([ms, name]) {
    const mark = Object.assign(element("span", "event-mark"), { title: name, hidden: this.#isOutside(ms, ms) });
    mark.style.left = `${this.#percent(ms)}%`;
    return mark;
  }

  #node(row) {
    const name = element(
      "span",
      "name",
      element("span", "twisty", row.children ? icon("down") : ""),
      icon(row.state === "failed" ? "bad" : row.role),
      element("span", "clip", row.name, " ", element("span", "dim", row.detail)),
    );
    name.title = `${row.name} ${row.detail}`.trim();
    name.style.paddingLeft = `${Math.min(row.depth, DEEPEST_INDENT) * 14}px`;
    if (row.depth > DEEPEST_INDENT) name.append(element("span", "count", `level ${row.depth + 1}`));
    if (row.state === "failed") name.append(element("span", "unseen", "failed"));
    if (row.state === "paused") name.append(element("span", "count", "paused"));
    if (row.events) {
      const title = `${row.events} ${row.events === 1 ? "event" : "events"}`;
      name.append(Object.assign(element("span", "count events", row.events), { title, role: "img", ariaLabel: title }));
    }

    const bar = element("span", `bar ${row.role} ${row.state}`);
    const [from, to] = [row.start, row.start + row.length];
    bar.hidden = this.#isOutside(from, to);
    bar.style.left = `min(${this.#percent(from)}%, 100% - 2px)`;
    bar.style.width = `${this.#percent(to) - this.#percent(from)}%`;
    const cost = element("span", "num usage", row.cost);
    if (row.gaps) cost.append(Object.assign(element("span", "gap", row.cost ? "+?" : row.gaps), { title: "The cost leaves out calls that have no price or no usage" }));

    const node = element(
      "a",
      `row ${row.state} ${row.children ? "sum" : ""} ${row.leads && !row.matches ? "leads" : ""}`,
      name,
      element("span", "track", bar, ...row.marks.map((mark) => this.#mark(mark))),
      element("span", "num", row.duration),
      element("span", "num usage", row.tokens),
      cost,
    );
    Object.assign(node, { id: `row-${row.index}`, href: this.linkOf(row), role: "treeitem", tabIndex: -1, draggable: false });
    Object.assign(node, { ariaLevel: row.depth + 1, ariaSelected: row === this.selected });
    if (row.parent) Object.assign(node, { ariaPosInSet: row.place, ariaSetSize: row.parent.children });
    if (row.children) node.ariaExpanded = this.#query ? row.leads : !row.folded;
    node.dataset.index = row.index;
    return node;
  }
}
