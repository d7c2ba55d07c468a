const form = document.querySelector(".filters");
const more = document.getElementById("more");
const rows = [...document.querySelectorAll(".rows details")];
const FIRST_ROWS = 10;
const MORE_ROWS = 50;
let limit = FIRST_ROWS;

function fits(row) {
  const { model, constraint, words } = form.elements;
  return (!model?.value || row.dataset.model.split(" ").includes(model.value))
    && (!constraint.value || row.dataset.constraint === constraint.value)
    && row.firstElementChild.textContent.toLowerCase().includes(words.value.trim().toLowerCase());
}

function filter() {
  const matches = rows.filter(fits);
  const shown = new Set(matches.slice(0, limit));
  for (const row of rows) row.hidden = !shown.has(row);
  form.elements.shown.value = `Showing ${shown.size} of ${matches.length}`;
  more.hidden = matches.length <= limit;
  return matches;
}

form.onsubmit = event => event.preventDefault();
form.oninput = form.onchange = () => { limit = FIRST_ROWS; filter(); };
more.onclick = () => {
  const firstNew = limit;
  limit += MORE_ROWS;
  filter()[firstNew].firstElementChild.focus();
};
for (const link of document.querySelectorAll(".heat a")) {
  link.onclick = () => {
    form.reset();
    for (const [name, value] of Object.entries(link.dataset)) form.elements[name].value = value;
    form.onchange();
  };
}
form.hidden = false;
filter();
