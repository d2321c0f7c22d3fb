// The worklist and its cards. `page_data.py` describes the data: a list for each column, with an entry a row.
// Users' text reaches the page only through `element`, as text nodes.
"use strict";

const PAGE_SIZE = 100;
const INPUTS_SHOWN = 12;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { rows, inputs, classes } = data;
const everyRow = rows.id.map((_, row) => row);
const twoClasses = classes.length === 2;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const paragraph = (text, className = "") => text && element("p", { className }, text);
const cell = (...children) => element("td", {}, ...children);
const line = (label, ...cells) => element("tr", {}, element("th", { scope: "row" }, label), ...cells);
const section = (title, ...children) => element("div", {}, element("h3", {}, title), ...children);
const headings = (texts) => element("thead", {}, element("tr", {}, texts.map((text) => element("th", {}, text))));

// Numbers and words

/** Rounding must not promise certainty. */
function percent(share) {
  if (share > 0.99) return "over 99%";
  if (share < 0.001) return "under 0.1%";
  return `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
}

const quoted = (text) => `\u201c${text}\u201d`;
const signed = (points) => (points > 0 ? "+" : "") + points.toFixed(1).replace("-", "\u2212");
const hasNumber = (row) => rows.prediction[row] !== null;
const predictionNames = twoClasses ? ["Not flagged", "Flagged"] : classes;
const predicted = (row) => predictionNames[rows.prediction[row]] ?? "";
const explainedClass = (row) => quoted(classes[twoClasses ? 1 : rows.prediction[row]]);
const isWrong = (row) => hasNumber(row) && rows.prediction[row] !== rows.outcome[row];
const bare = (name, row) => (rows[name][row] === null ? "" : percent(rows[name][row]));
const interval = (name, row) => (hasNumber(row) ? `${bare(`${name}_low`, row)} to ${bare(`${name}_high`, row)}` : "");
const banded = (name, row) => `${bare(name, row)} (${interval(name, row)})`;
const isDoubted = (input, row) => rows.doubted[row].includes(inputs.indexOf(input));
const valueOf = (input, row) => input.values[row] ?? "absent";

function mainReason(row) {
  if (!hasNumber(row)) return "";
  const direction = twoClasses && rows.prediction[row] === 0 ? -1 : 1;
  const push = (input) => direction * input.points[row];
  const input = inputs.reduce((first, other) => (push(other) > push(first) ? other : first));
  if (push(input) <= 0) return "";
  return input.inFile && input.values[row] ? input.name : `${input.name}: ${valueOf(input, row)}`;
}

// The list

const textColumn = (title, name, className = "") =>
  rows[name]?.some(Boolean) && { title, className, text: (row) => rows[name][row] };
const shareColumn = (title, name, className) =>
  ({ title, className, text: (row) => bare(name, row) || "none", number: (row) => rows[name][row] });
const share = twoClasses ? "risk" : "reliability";
const mainShare = shareColumn(twoClasses ? "Risk" : "Reliability", share, "short");
const columns = [
  { title: "Id", text: (row) => rows.id[row] },
  textColumn("Patient", "patient", "minor"),
  mainShare,
  { title: "Interval", className: "minor", text: (row) => interval(share, row), number: (row) => rows[`${share}_low`][row] },
  { title: "Prediction", text: predicted },
  rows.outcome && { title: "Outcome", text: (row) => classes[rows.outcome[row]] },
  textColumn("Zone", "zone", "minor"),
  twoClasses && shareColumn("Reliability", "reliability", "minor short"),
  { title: "Main reason", className: "minor", text: mainReason },
  textColumn("Next test", "next_tests", "minor"),
  textColumn("Attention", "attention"),
].filter(Boolean);

const filters = [
  ["All", () => true],
  ["Need attention", (row) => rows.attention[row], "attention"],
  ["No risk given", (row) => !hasNumber(row), "attention"],
  rows.outcome && ["Wrong", isWrong],
  ...predictionNames.map((name, label) => [name, (row) => rows.prediction[row] === label]).reverse(),
  ...data.zones.map((zone) => [zone[0].toUpperCase() + zone.slice(1), (row) => rows.zone[row] === zone]),
  ["Next test", (row) => rows.next_tests[row]],
].filter(Boolean).map(([title, test, className = ""]) => ({ title, className, rows: new Set(everyRow.filter(test)) }));

const view = { filter: filters[0], column: mainShare, descending: twoClasses, sorted: [], listed: [], page: 0, place: 0 };

const fold = (text) => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "");
const compareText = new Intl.Collator("en", { numeric: true }).compare;
let searchable; // made at the first search

/** A term may stand anywhere in an id. Elsewhere it must start a word, or "male" would find "female". */
function searchableText(row) {
  const categories = inputs.filter((input) => input.isCategory).map((input) => input.values[row]);
  const words = [predicted(row), rows.zone[row], rows.next_tests[row], rows.attention[row], ...categories];
  return { ids: fold(`${rows.id[row]} ${rows.patient[row]}`), words: fold(` ${words.join(" ")}`) };
}

/** Rows with nothing in the column come last, whichever way it is sorted. */
function sortRows() {
  const { number, text } = view.column;
  const keys = everyRow.map(number ?? ((row) => text(row) || null));
  const compare = number ? (first, second) => first - second : compareText;
  const sign = view.descending ? -1 : 1;
  const filled = data.order.filter((row) => keys[row] !== null);
  filled.sort((first, second) => sign * compare(keys[first], keys[second]));
  view.sorted = filled.concat(data.order.filter((row) => keys[row] === null));
  selectRows();
}

/** A row whose id is the very text searched for comes first. */
function selectRows() {
  const query = fold(byId("search").value).trim();
  view.listed = view.sorted.filter((row) => view.filter.rows.has(row));
  if (query) {
    searchable ??= everyRow.map(searchableText);
    const terms = query.split(/\s+/);
    const matches = ({ ids, words }) => terms.every((term) => ids.includes(term) || words.includes(` ${term}`));
    const isExact = (row) => ` ${searchable[row].ids} `.includes(` ${query} `);
    const matching = view.listed.filter((row) => matches(searchable[row]));
    view.listed = matching.filter(isExact).concat(matching.filter((row) => !isExact(row)));
  }
  showPage(0);
}

function listLine(row, place) {
  const cells = columns.map(({ text, className = "" }, position) =>
    element("td", { className }, position ? text(row) : element("button", {}, text(row))));
  return element("tr", { className: rows.attention[row] && "attention", onclick: () => showCard(place) }, cells);
}

function showPage(page) {
  const start = page * PAGE_SIZE;
  const total = view.listed.length;
  if (page < 0 || (page > 0 && start >= total)) return;
  view.page = page;
  const shown = view.listed.slice(start, start + PAGE_SIZE);
  byId("list").tBodies[0].replaceChildren(...shown.map((row, offset) => listLine(row, start + offset)));
  const [first, last, all] = [start + 1, start + shown.length, total].map((count) => count.toLocaleString("en"));
  byId("count").textContent = total ? `Rows ${first} to ${last} of ${all}` : "No row matches.";
  byId("previous-page").ariaDisabled = page === 0;
  byId("next-page").ariaDisabled = start + PAGE_SIZE >= total;
  for (const filter of filters) filter.button.ariaPressed = filter === view.filter;
  const order = view.descending ? "descending" : "ascending";
  for (const column of columns) column.heading.ariaSort = column === view.column ? order : null;
}

// The card

let pictures; // parsed when the first card opens, as they are most of the file

const image = (type, content, alt, className = "") =>
  content && element("img", { src: `data:image/${type};base64,${content}`, alt, className });

/** A box from one share of a track's width to another. */
function stretch(className, from, to = from) {
  const box = element("div", { className });
  Object.assign(box.style, { left: `${100 * Math.min(from, to)}%`, width: `${100 * Math.abs(to - from)}%` });
  return box;
}

const ends = (...texts) => element("div", { className: "ends small" }, texts.map((text) => element("span", {}, text)));

function riskGauge(row) {
  const along = (risk) => risk / data.highestRisk;
  const track = element("div", { className: "track gauge" }, stretch("interval", along(rows.risk_low[row]), along(rows.risk_high[row])));
  const threshold = rows.risk_threshold[row];
  if (threshold !== null) {
    const label = stretch("label", along(threshold));
    label.append(`threshold ${percent(threshold)}`);
    Object.assign(label.style, { width: "auto", translate: `${-100 * along(threshold)}%` });
    track.append(stretch("mark", along(threshold)), label);
  }
  track.append(stretch("point", along(rows.risk[row])));
  return [track, ends("0%", `${Math.round(100 * data.highestRisk)}%`)];
}

function classRisks(row) {
  const lines = classes.map((name, label) => {
    const risk = data.classRisks[label][row];
    return line(name, cell(percent(risk)), cell(element("div", { className: "track" }, stretch("lowers", 0, risk))));
  });
  return element("table", {}, element("tbody", {}, lines));
}

function prediction(row) {
  if (!hasNumber(row)) return [];
  const reliability = rows.doubted[row].length
    ? "Do not rely on this until the marked input has been checked."
    : `Reliability, the chance that the prediction is right, is ${banded("reliability", row)}.`;
  if (!twoClasses) {
    return [element("p", {}, element("b", {}, `Prediction: ${explainedClass(row)}. `), reliability), classRisks(row)];
  }
  const verdict = `${predicted(row)}: the risk of ${explainedClass(row)} is ${banded("risk", row)}. `;
  const threshold = rows.risk_threshold[row];
  const isClose = rows.risk_low[row] < threshold && threshold < rows.risk_high[row];
  const remarks = [rows.zone[row] && `Zone: ${rows.zone[row]}.`, isClose && "The interval includes the threshold.", reliability];
  return [element("p", {}, element("b", {}, verdict), remarks.filter(Boolean).join(" ")), ...riskGauge(row)];
}

function ownPictures(row) {
  const figure = (caption, ...layers) =>
    element("figure", {}, element("div", { className: "layers" }, layers), element("figcaption", {}, caption));
  const present = inputs.filter((input) => input.hasPictures && input.values[row]);
  if (present.length && !(row in data.details)) return paragraph(data.words.noPictures, "small");
  const parts = present.map((input) => {
    const [own, map] = [pictures.own, pictures.maps].map((set) => set[inputs.indexOf(input)]?.[row]);
    const plain = () => image("jpeg", own, input.name);
    const mapped = map && figure("Where the model looked", plain(), image("png", map, "Heat map"));
    return section(input.name, element("div", { className: "pictures" }, figure("As the model received it", plain()), mapped));
  });
  const hasMap = present.some((input) => pictures.maps[inputs.indexOf(input)]?.[row]);
  const legend = hasMap && [image("png", pictures.ramp, "Colour scale", "ramp"), ends("lowers", "no effect", "raises"), paragraph(data.words.maps, "small")];
  return parts.length && element("div", {}, parts, legend, paragraph(data.words.noMap, "small"));
}

/** The patient's notes, with the sentences that mattered marked. */
function ownNotes(row) {
  const marked = (text, mark) => element("mark", { className: mark > 0 ? "raises" : "lowers" }, mark > 0 ? "▲ " : "▼ ", text);
  return Object.entries(data.passages[row] ?? {}).map(([position, passages]) => {
    const note = element("p", { className: "passages" }, passages.flatMap(([text, mark]) => [mark ? marked(text, mark) : text, " "]));
    const legend = `The sentences that most raise (▲) or lower (▼) the risk of ${explainedClass(row)} are marked.`;
    return section(inputs[position].name, note, passages.some(([, mark]) => mark) && paragraph(legend, "small"));
  });
}

/** The inputs in doubt, then the others by the size of their contributions. */
function inputsInOrder(row) {
  const size = (input) => (isDoubted(input, row) ? 1000 : 0) + Math.abs(input.points[row]);
  return [...inputs].sort((first, second) => size(second) - size(first));
}

function bar(points) {
  const end = 0.5 + Math.max(-1, Math.min(1, points / data.longestBar)) / 2;
  const box = stretch(points > 0 ? "raises" : "lowers", 0.5, end);
  return [cell(element("div", { className: "track" }, box, stretch("mark", 0.5))), cell(signed(points))];
}

function inputTable(row, shown, ...furtherLines) {
  const lines = shown.flatMap((input) => {
    const main = line(input.name, cell(valueOf(input, row)), hasNumber(row) && bar(input.points[row]));
    main.className = isDoubted(input, row) ? "doubted" : "";
    const pairs = data.details[row]?.[inputs.indexOf(input)] ?? [];
    const list = element("dl", { className: "details" }, pairs.map(([label, text]) => element("div", {}, element("dt", {}, label), element("dd", {}, text))));
    return [main, pairs.length && element("tr", {}, element("td", { colSpan: main.cells.length }, list))];
  });
  const head = headings(hasNumber(row) ? ["Input", "Value", "Effect", "Points"] : ["Input", "Value"]);
  return element("table", { className: "inputs" }, head, element("tbody", {}, lines, furtherLines));
}

function contributions(row) {
  const ordered = inputsInOrder(row);
  const others = ordered.splice(INPUTS_SHOWN);
  const sum = others.reduce((total, input) => total + input.points[row], 0);
  const rest = others.length && hasNumber(row) && line("The other inputs", cell(), bar(sum));
  const folded = others.length && element("details", {}, element("summary", {}, "The other inputs"), inputTable(row, others));
  const title = hasNumber(row) ? `What lowers and raises the risk of ${explainedClass(row)}` : "Inputs";
  return section(title, inputTable(row, ordered, rest), folded);
}

/** This patient beside some past ones, each given as [position in `data.past`, rank by likeness]. */
function comparison(row, title, people) {
  if (!people.length) return section(title, paragraph("No past patient."));
  const compared = (label, own, theirs) => line(label, cell(own), people.map((person) => cell(theirs(...person))));
  const pictureLines = inputs.map((input, position) => pictures.past[position] && row in data.details &&
    compared(input.name, image("jpeg", pictures.own[position][row], input.name) || "absent", (past) =>
      image("jpeg", pictures.past[position][past], `${input.name} of ${data.past.id[past]}`) || "absent"));
  const valueLines = inputsInOrder(row).filter((input) => !input.hasPictures).slice(0, INPUTS_SHOWN).map((input) =>
    compared(input.name, valueOf(input, row), (past) => input.pastValues[past] ?? "absent"));
  const body = element("tbody", {}, pictureLines,
    compared("Outcome", rows.outcome ? classes[rows.outcome[row]] : "not known", (past) => classes[data.past.outcome[past]]),
    compared("Likeness", "", (_, rank) => `closest ${rank}%`), valueLines);
  const head = headings(["", "This patient", ...people.map(([past]) => data.past.id[past])]);
  return section(title, element("table", { className: "past" }, head, body));
}

function pastPatients(row) {
  if (!hasNumber(row)) return [];
  if (!rows.past[row]) return [paragraph(data.words.noPast, "small")];
  const [supporters, opponents] = rows.past[row];
  const sides = [comparison(row, "Past patients for the prediction", supporters), comparison(row, "Past patients against it", opponents)];
  return [element("div", { className: "sides" }, sides), paragraph(data.words.past, "small")];
}

function showCard(place) {
  const row = view.listed[place];
  if (row === undefined) return;
  view.place = place;
  pictures ??= JSON.parse(byId("pictures").textContent);
  byId("card-title").textContent = rows.id[row] + (rows.patient[row] ? `, patient ${rows.patient[row]}` : "");
  const outcome = rows.outcome && `The outcome was ${quoted(classes[rows.outcome[row]])}.`;
  const reasons = element("div", { className: "sides" }, ownPictures(row), contributions(row));
  const parts = [paragraph(rows.caution[row], "note"), ...prediction(row), paragraph(outcome), paragraph(rows.tests[row]), reasons, ...ownNotes(row), ...pastPatients(row)];
  byId("card-body").replaceChildren(...parts.filter(Boolean));
  byId("previous-card").ariaDisabled = place === 0;
  byId("next-card").ariaDisabled = place === view.listed.length - 1;
  if (!byId("card").open) byId("card").showModal();
  byId("card").scrollTop = 0;
}

// Controls

function focusRow(place) {
  if (view.listed[place] === undefined) return;
  const page = Math.floor(place / PAGE_SIZE);
  if (page !== view.page) showPage(page);
  byId("list").tBodies[0].rows[place % PAGE_SIZE].querySelector("button").focus();
}

for (const filter of filters) {
  const onclick = () => {
    view.filter = filter;
    selectRows();
  };
  const title = `${filter.title} (${filter.rows.size.toLocaleString("en")})`;
  filter.button = element("button", { className: filter.className, hidden: !filter.rows.size, onclick }, title);
  byId("filters").append(filter.button);
}
for (const column of columns) {
  const onclick = () => {
    view.descending = column === view.column ? !view.descending : Boolean(column.number);
    view.column = column;
    sortRows();
  };
  column.heading = element("th", { className: column.className ?? "" }, element("button", { onclick }, column.title));
  byId("list").tHead.rows[0].append(column.heading);
}
byId("search").oninput = selectRows;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") showCard(0);
  else if (event.key === "ArrowDown") focusRow(0);
  else return;
  event.preventDefault();
};
byId("list").tBodies[0].onkeydown = (event) => {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  focusRow(view.page * PAGE_SIZE + event.target.closest("tr").sectionRowIndex + step);
};
byId("previous-page").onclick = () => focusRow((view.page - 1) * PAGE_SIZE);
byId("next-page").onclick = () => focusRow((view.page + 1) * PAGE_SIZE);
byId("previous-card").onclick = () => showCard(view.place - 1);
byId("next-card").onclick = () => showCard(view.place + 1);
byId("close").onclick = () => byId("card").close();
byId("card").onclose = () => focusRow(view.place);
byId("card").onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) showCard(view.place + step);
};
sortRows();
if (everyRow.length === 1) showCard(0);
