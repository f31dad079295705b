// What every page does: local times, menus, pins, folded text, and parts that load or refresh later.

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
export const csrf = { "X-CSRF-Token": $("meta[name=csrf-token]").content };

export function on(type, selector, handle) {
  const listen = (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  };
  document.addEventListener(type, listen, type === "toggle");
}

export const isPlainClick = (event) => !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
export const isShortcut = (event) =>
  !(event.metaKey || event.ctrlKey || event.altKey) &&
  !event.target.matches("input:not([type=checkbox]), textarea, select");

let toastTimer;
export function toast(message) {
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), 5000);
}

const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const thisYear = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...clock });
const otherYear = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", ...clock });

function localTimes(within) {
  for (const time of $$("time", within)) {
    const date = new Date(time.dateTime);
    time.title = time.dateTime;
    time.textContent = (date.getFullYear() === new Date().getFullYear() ? thisYear : otherYear).format(date);
  }
  return within;
}

const parse = (html) => localTimes(new DOMParser().parseFromString(html, "text/html").body);

/** Resolves to a successful response, or rejects with a message for the user. */
export async function ask(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server can't be reached. Is it still running?");
  });
  if (response.redirected) throw new Error("You are signed out. Reload the page to sign in.");
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const said = isJson ? (await response.json()).error?.message : $("h1 + p", parse(await response.text()))?.textContent;
  throw new Error(said ?? `The server answered ${response.status}.`);
}

export const bodyAt = async (url, options) => parse(await (await ask(url, options)).text());
export const fragment = async (url, options) => [...(await bodyAt(url, options)).childNodes];

/** This page's newer copy of a region that has `data-version`, or null if nothing has changed. */
export async function newer(region) {
  const response = await ask(location.href, { headers: { "X-Seen-Version": region.dataset.version } });
  return response.status === 204 ? null : $(`#${region.id}`, parse(await response.text()));
}

/** Puts a newer copy in place. Whatever had the focus gets it back. */
export function swap(region, fresh) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const row = focused?.closest("[data-row]")?.dataset.row;
  const controls = () => {
    const within = $$("[data-row]", region).find((each) => each.dataset.row === row) ?? region;
    return $$("a, button, input, summary", within);
  };
  const place = controls().indexOf(focused);
  region.replaceChildren(...fresh.childNodes);
  region.dataset.version = fresh.dataset.version;
  region.toggleAttribute("data-live", "live" in fresh.dataset);
  controls()[place]?.focus({ preventScroll: true });
}

/** Calls `refresh` over and over while the region is live and the tab is in view. */
export function poll(region, milliseconds, refresh) {
  let failing = false;
  const tick = async () => {
    if (!("live" in region.dataset)) return;
    try {
      if (!document.hidden) await refresh();
      failing = false;
    } catch (error) {
      if (!failing) toast(error.message);
      failing = true;
    }
    setTimeout(tick, failing ? 10_000 : milliseconds);
  };
  setTimeout(tick, milliseconds);
}

async function load(holder, into) {
  const url = holder.dataset.load;
  delete holder.dataset.load;
  try {
    into.replaceChildren(...(await fragment(url)));
  } catch (error) {
    into.textContent = error.message;
    holder.dataset.load = url;
  }
}

localTimes(document);
for (const holder of $$("div[data-load]")) load(holder, holder);
on("toggle", "details[data-load][open]", (holder) => load(holder, holder.lastElementChild));

for (const region of $$("[data-refresh]")) {
  poll(region, 500, async () => {
    const fresh = await newer(region);
    if (fresh) swap(region, fresh);
  });
}

on("click", "[data-next]", (button) =>
  fragment(button.dataset.next).then((nodes) => button.replaceWith(...nodes), (error) => toast(error.message)),
);

on("click", "[data-reveal]", (button) => {
  button.previousElementSibling.hidden = false;
  button.previousElementSibling.focus({ preventScroll: true });
  button.remove();
});

on("click", "[data-pin]", async (button) => {
  const pinned = button.ariaPressed !== "true";
  try {
    const headers = { ...csrf, "Content-Type": "application/json" };
    await ask(button.dataset.pin, { method: "POST", headers, body: JSON.stringify({ pinned }) });
    button.ariaPressed = pinned;
  } catch (error) {
    toast(error.message);
  }
});

on("click", "[data-copy-link]", (link, event) => {
  // Without a clipboard, as on plain HTTP, it stays an ordinary link.
  if (!navigator.clipboard || !isPlainClick(event)) return;
  event.preventDefault();
  navigator.clipboard.writeText(link.href).then(() => toast("Link copied"), () => location.assign(link.href));
});

on("click", "[data-theme-switch]", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem("spanreel.theme", root.dataset.theme);
});

on("submit", "form[data-confirm]", (form, event) => confirm(form.dataset.confirm) || event.preventDefault());

// An agent acts on each message, so a double click must not send two.
on("submit", "form[data-once]", (form) => Object.assign($("button", form), { disabled: true, textContent: "Sending…" }));

on("change", "[data-filters] select", (select) => select.form.requestSubmit());
on("submit", "[data-filters]", (form, event) => {
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
  const since = $("[data-since]", form).value.trim();
  if (since) query.set("since", since);
  location.assign(location.pathname + (query.size ? `?${query}` : ""));
});

for (const type of ["click", "focusin"]) {
  document.addEventListener(type, ({ target }) => {
    for (const menu of $$(".menu[open]")) menu.open = menu.contains(target);
  });
}

document.addEventListener("keydown", (event) => {
  const menu = $(".menu[open]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    $("summary", menu).focus();
  } else if (event.key === "/" && isShortcut(event) && $("[data-search]")) {
    event.preventDefault();
    $("[data-search]").select();
  }
});

// A page that the back button restores must not bring an earlier confirmation with it.
addEventListener("pageshow", () => $$("[data-never-ticked]").forEach((box) => (box.checked = false)));
