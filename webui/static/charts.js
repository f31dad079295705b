// Reads out the bar under the pointer, and moves between the bars of a chart, which is one tab stop.
import { $, $$, on } from "./page.js";

const read = (bar, text) => ($(".reading", bar.closest(".chart")).textContent = text);
for (const type of ["pointerover", "focusin"]) on(type, ".plot a", (bar) => read(bar, bar.ariaLabel));
for (const type of ["pointerout", "focusout"]) on(type, ".plot a", (bar) => read(bar, ""));

on("keydown", ".plot a", (bar, event) => {
  const bars = $$("a", bar.closest(".plot"));
  const next = bars[bars.indexOf(bar) + { ArrowRight: 1, ArrowLeft: -1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  bar.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
});
