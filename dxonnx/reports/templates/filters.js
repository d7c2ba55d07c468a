const form = document.querySelector(".filters");
const fields = [...form.querySelectorAll("select, input")];
const more = document.getElementById("more");
const rows = [...document.querySelectorAll(".rows details")];
const FIRST_ROWS = 10;
const MORE_ROWS = 50;
let limit = FIRST_ROWS;

// A number matches only as a whole, so that 7 finds neither 27 nor 0.7.
function patternOf(words) {
  const escaped = words.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const before = /^\d/.test(words) ? "(?<!\\d|\\d[.,])" : "";
  const after = /\d$/.test(words) ? "(?!\\d|[.,]\\d)" : "";
  return new RegExp(before + escaped + after, "i");
}

function filter() {
  const { model, constraint } = form.elements;
  const words = form.elements.words.value.trim();
  const pattern = patternOf(words);
  const matches = rows.filter(({ dataset }) =>
    (!model?.value || dataset.model.split(" ").includes(model.value))
    && (!constraint.value || dataset.constraint === constraint.value)
    && (`${dataset.id}-`.startsWith(`${words}-`) || pattern.test(dataset.words)));
  const shown = new Set(matches.slice(0, limit));
  for (const row of rows) row.hidden = !shown.has(row);
  form.elements.shown.value = `Showing ${shown.size} of ${matches.length}`;
  more.hidden = matches.length <= limit;
  return matches;
}

// The browser's history holds the list's state, so that Back brings back the filters and the list together.
function remember() {
  const open = rows.filter(row => row.open).map(row => row.dataset.id);
  history.replaceState({ values: fields.map(field => field.value), limit, open }, "");
}

function restore() {
  const state = history.state;
  if (state) {
    fields.forEach((field, index) => { field.value = state.values[index]; });
    limit = state.limit;
    for (const row of rows) row.open = state.open.includes(row.dataset.id);
  }
  filter();
  remember();
}

form.onsubmit = event => event.preventDefault();
form.oninput = form.onchange = () => {
  limit = FIRST_ROWS;
  filter();
  remember();
};
more.onclick = () => {
  const firstNew = limit;
  limit += MORE_ROWS;
  filter()[firstNew].firstElementChild.focus();
  remember();
};
for (const row of rows) row.ontoggle = remember;
for (const link of document.querySelectorAll(".heat a")) {
  link.onclick = event => {
    event.preventDefault();
    history.pushState(null, "", link.hash);
    for (const field of fields) field.value = link.dataset[field.name] ?? "";
    form.onchange();
    const heading = document.getElementById("findings");
    heading.focus({ preventScroll: true });
    heading.scrollIntoView();
  };
}
addEventListener("popstate", restore);
form.hidden = false;
restore();
