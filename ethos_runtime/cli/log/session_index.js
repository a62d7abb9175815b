// Filters the index of sessions. It reads the page's text and hides rows, and never writes markup.
"use strict";

const PAGE_ROWS = 50;
const SEARCHED = ":scope > summary .labels, .heading, .said, .reason, .row > .name, p.remark";

const index = document.querySelector(".index");
const controls = index.querySelector(".controls");
const search = controls.querySelector("input");
const selects = [...controls.querySelectorAll("select")];
const tally = index.querySelector("[role=status]");
const more = index.querySelector(":scope > button");
const rows = [...index.querySelectorAll(":scope > .session")].map((element) => ({
  element,
  facets: JSON.parse(element.dataset.facets),
}));
const allSessions = tally.textContent;
let room = PAGE_ROWS;

function textOf(row) {
  row.text ??= [...row.element.querySelectorAll(SEARCHED)].map((part) => part.textContent).join("\n").toLowerCase();
  return row.text;
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = selects.filter((select) => select.value);
  let found = 0;
  for (const row of rows) {
    const matches =
      chosen.every((select) => row.facets[select.name].includes(select.value)) &&
      words.every((word) => textOf(row).includes(word));
    if (matches) found += 1;
    row.element.hidden = !matches || found > room;
  }
  tally.textContent = found === rows.length ? allSessions : `${found.toLocaleString("en")} of ${allSessions}`;
  more.hidden = found <= room;
}

// A link may lead into a row that is folded, or that the filter has hidden.
function reveal(fragment) {
  const target = document.getElementById(fragment.slice(1));
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.hidden = false;
    fold.open = true;
  }
  target?.scrollIntoView();
}

controls.addEventListener("input", () => {
  room = PAGE_ROWS;
  filter();
});
more.addEventListener("click", () => {
  room *= 4;
  filter();
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) reveal(link.hash);
});
// By then the browser has put back what the controls held before a reload.
addEventListener("pageshow", () => {
  filter();
  reveal(location.hash);
});
controls.hidden = false;
filter();
