// Filters, searches and sorts the rows. The page is complete without it.
"use strict";
const RELOAD_MS = 15000;
const all = (selector) => [...document.querySelectorAll(selector)];
const rows = all(".row");
const search = document.querySelector("input");
// The history entry outlives a reload.
const view = history.state ?? { filter: "", words: "", column: null, order: 1, open: null };
const save = () => history.replaceState(view, "");

function filter() {
  const words = view.words.toLowerCase().split(/\s+/).filter(Boolean);
  for (const row of rows) {
    const text = words.length ? row.textContent.toLowerCase() : "";
    const chosen = ["", row.dataset.state, row.dataset.cause].includes(view.filter);
    row.hidden = !chosen || !words.every((word) => text.includes(word));
  }
  for (const button of all("[data-filter]")) {
    button.setAttribute("aria-pressed", button.dataset.filter === view.filter);
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length}` : "";
}

function sort() {
  const { compare } = new Intl.Collator("en", { numeric: true });
  const keyed = rows.map((row) => {
    const cell = row.querySelector(".cells").children[view.column];
    return { row, text: cell.textContent, number: Number(cell.dataset.value) };
  });
  keyed.sort((a, b) => view.order * (isNaN(a.number) ? compare(a.text, b.text) : a.number - b.number));
  const list = document.querySelector(".rows");
  list.replaceChildren();
  for (const { row } of keyed) list.append(row);
  for (const button of all("[data-sort]")) {
    button.dataset.order = button.dataset.sort === view.column ? view.order : "";
  }
}

document.addEventListener("click", ({ target }) => {
  const data = target.closest("button")?.dataset;
  if (!data) return;
  if ("filter" in data) {
    view.filter = view.filter === data.filter ? "" : data.filter;
    filter();
  } else {
    view.order = view.column === data.sort ? -view.order : 1;
    view.column = data.sort;
    sort();
  }
  save();
});

document.addEventListener("toggle", () => {
  view.open = rows.filter((row) => row.open).map((row) => row.dataset.key);
  save();
}, true);

if (search) {
  search.value = view.words;
  search.addEventListener("input", () => {
    view.words = search.value;
    filter();
    save();
  });
  if (view.filter || view.words) filter();
}
if (view.column) sort();
if (view.open) for (const row of rows) row.open = view.open.includes(row.dataset.key);

if ("reloads" in document.body.dataset) {
  setInterval(() => {
    const busy = document.activeElement === search || !getSelection().isCollapsed;
    if (!document.hidden && !busy) location.reload();
  }, RELOAD_MS);
}
