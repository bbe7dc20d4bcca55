"use strict";
const byId = (id) => document.getElementById(id);
const { texts, cells, sources, suites, entries } = JSON.parse(byId("data").textContent);
const idOf = (link) => decodeURIComponent(link.hash.slice(1));
const links = new Map([...document.querySelectorAll("td a")].map((link) => [idOf(link), link]));

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

// `numbers` holds a name, its text, a name, its text, and so on.
function pairs(numbers, nameTag, textTag) {
  return numbers.map((number, at) => element(at % 2 ? textTag : nameTag, texts[number]));
}

function factList(numbers) {
  const list = element("dl", "");
  list.append(...pairs(numbers, "dt", "dd"));
  return list;
}

function linkTo(id, text) {
  const link = element("a", text);
  link.href = `#${encodeURIComponent(id).replaceAll("%2F", "/")}`;
  return link;
}

function testRow(suite, [name, label, numbers]) {
  const row = element("tr", "");
  row.className = "test";
  const head = row.appendChild(element("th", ""));
  head.scope = "row";
  head.append(element("div", label));
  numbers.forEach((number, column) => {
    const place = row.appendChild(element("td", ""));
    if (number === null) return;
    const [mark, classes, facts] = entries[number];
    const shown = facts.length ? linkTo(`${suite.cells[column]}::${name}`, mark) : element("i", mark);
    shown.className = classes;
    place.append(shown);
  });
  return row;
}

// A suite may have thousands of tests, so their rows are made only when they are asked for.
function offerTests(summary, number) {
  const suite = suites[number];
  const button = summary.querySelector("button");
  const show = (all) => {
    while (summary.nextElementSibling?.matches(".test")) summary.nextElementSibling.remove();
    const rows = document.createDocumentFragment();
    for (const row of all ? suite.rows : suite.rows.slice(0, suite.first)) rows.append(testRow(suite, row));
    summary.after(rows);
    button.ariaExpanded = all;
    button.textContent = all ? "Show fewer" : `Show ${suite.rows.length - suite.first} more`;
  };
  button.hidden = suite.first === suite.rows.length;
  button.addEventListener("click", () => show(button.ariaExpanded !== "true"));
  show(false);
}

function openDialog(title, parts, opener) {
  byId("title").textContent = title;
  byId("evidence").replaceChildren(...parts);
  for (const block of byId("evidence").querySelectorAll("pre")) block.tabIndex = 0;
  // The dialog gives the focus back to where it was.
  opener?.focus();
  if (!byId("details").open) byId("details").showModal();
}

function openLinkedTest(id) {
  const [cell, ...rest] = id.split("::");
  const suite = suites.find((each) => each.cells.includes(cell));
  const name = rest.join("::");
  const row = suite?.rows.find((each) => each[0] === name);
  if (!row) return byId("details").close();
  const [, , facts, stacks] = entries[row[2][suite.cells.indexOf(cell)]];
  const list = factList(facts);
  list.append(element("dt", "cell"));
  list.appendChild(element("dd", "")).append(linkTo(cell, cell));
  openDialog(row[1], [list, ...pairs(stacks, "h3", "pre")]);
}

function sourceView([name, number, marks]) {
  const block = element("pre", "");
  block.className = "source";
  texts[number].replace(/\n$/, "").split("\n").forEach((text, index) => {
    const [kind, note] = marks[index + 1] ?? [];
    const line = block.appendChild(element(kind ? "mark" : "code", text));
    if (!kind) return;
    line.className = kind;
    line.append(element("small", note));
  });
  return [element("h3", `Source: ${name}`), block];
}

function openLinkedCell() {
  const id = idOf(location);
  if (!links.has(id)) return openLinkedTest(id);
  const [outcome, blocks, provenance] = cells[id];
  const parts = pairs(blocks, "h3", "pre");
  // The source follows the findings and the command, and comes before stacks and output.
  parts.splice(parts.findIndex((part) => part.textContent === "Run it again") + 2, 0, ...sources[id].flatMap(sourceView));
  openDialog(id, [factList(outcome), ...parts, element("h3", "What ran"), factList(provenance)], links.get(id));
  for (const block of document.querySelectorAll("pre.source")) {
    const mark = block.querySelector("mark.error") ?? block.querySelector("mark");
    if (mark) block.scrollTop = mark.offsetTop - block.clientHeight / 3;
  }
}

function filter() {
  const { words, verdict, environment } = byId("filters").elements;
  const wanted = words.value.toLowerCase().split(/\s+/);
  let count = 0;
  for (const section of document.querySelectorAll("section")) {
    const before = count;
    const reasons = new Set();
    for (const row of section.querySelectorAll("tbody tr")) {
      if (row.matches(".suite, .test")) {
        row.hidden = row.previousElementSibling.hidden;
        continue;
      }
      const earlier = count;
      const chosen = !environment.value || environment.value === row.dataset.environment;
      for (const link of row.querySelectorAll("a")) {
        const name = `${link.hash} ${row.cells[0].textContent}`.toLowerCase();
        const shown = chosen && wanted.every((word) => name.includes(word))
          && (!verdict.value || link.classList.contains(verdict.value));
        link.classList.toggle("filtered", !shown);
        if (!shown) continue;
        count += 1;
        reasons.add(link.dataset.reason);
      }
      row.hidden = count === earlier;
    }
    for (const reason of section.querySelectorAll("li[value]")) reason.hidden = !reasons.has(`${reason.value}`);
    section.hidden = count === before;
  }
  byId("count").value = count === links.size ? "" : `${count} of ${links.size} cells`;
}

function move(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const cell = event.target.closest("td");
  if (!step || !cell || event.altKey || event.metaKey) return;
  event.preventDefault();
  const { rows } = cell.closest("table");
  let down = cell.parentNode.rowIndex;
  let across = cell.cellIndex;
  // Go on past empty and filtered cells, as far as the edge of the table.
  while (true) {
    down += step[0];
    across += step[1];
    if (!rows[down] || !rows[0].cells[across]) return;
    const link = rows[down].cells[across]?.querySelector("a:not(.filtered)");
    if (link && !rows[down].hidden) return link.focus();
  }
}

document.querySelectorAll("tr.suite").forEach(offerTests);
byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("details").addEventListener("close", () => {
  if (!byId("details").open) history.replaceState(null, "", location.href.split("#")[0]);
});
for (const part of document.querySelectorAll("main, #earlier")) part.addEventListener("keydown", move);
addEventListener("hashchange", openLinkedCell);
// A reload keeps what the filters held.
addEventListener("pageshow", filter);
openLinkedCell();
