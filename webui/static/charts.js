// Reads out the bar under the pointer, and makes each chart one tab stop with arrow keys inside it.
import { $, $$, on } from "./page.js";

const read = (bar, text) => ($(".reading", bar.closest(".chart")).textContent = text);
for (const type of ["pointerover", "focusin"]) on(type, ".plot a", (bar) => read(bar, bar.ariaLabel));
for (const type of ["pointerout", "focusout"]) on(type, ".plot a", (bar) => read(bar, ""));

for (const plot of $$(".plot")) {
  const bars = $$("a", plot);
  bars.forEach((bar, index) => (bar.tabIndex = index ? -1 : 0));
  plot.addEventListener("keydown", (event) => {
    const next = bars[bars.indexOf(event.target) + { ArrowRight: 1, ArrowLeft: -1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  });
}
