// The page. Text from the model only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const TEXT_FIELDS = new Set(["op", "tensor", "paired_with", "title"]);
const report = JSON.parse(byId("data").textContent, (key, value) =>
  !TEXT_FIELDS.has(key) && /^(-?Infinity|NaN)$/.test(typeof value === "string" && value)
    ? Number(value)
    : value);
const rows = report.rows;
rows.forEach((row, position) => { row.position = position; });
const isRun = report.kind === "run";
const isRecorded = report.kind === "recorded";
const culprit = isRun ? rows.find((row) => row.nans || row.infinities) : rows[report.ranking[0]];
const ROW_HEIGHT = 26;
const count = (n) => (n === undefined ? "–" : n.toLocaleString("en"));
const cosine = (value) => (value === undefined ? "–" : value.toFixed(4));

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Converters join fused layers' names with ";", and start each with the model's own.
function shortName(name) {
  const parts = name.split(";")[0].split("/");
  return parts.slice(parts.length > 2 ? 1 : 0).join("/");
}

function legend(entries) {
  return entries.map(([text, name]) => {
    const swatch = element("i");
    swatch.style.background = `var(--${name})`;
    return element("span", "", swatch, text);
  });
}

// ---- Columns: `first` is the direction of the first click, which puts the worst on top.

const numeric = (title, width, get, show, first = -1) => ({ title, width, get, show, first, className: "number" });
const COLUMNS = [
  { ...numeric("#", "40px", (row) => row.position, null, 1), text: (row) => row.label },
  { title: "Operator", width: "minmax(90px, 1.2fr)", get: (row) => row.op, show: String, first: 1 },
  {
    title: "Tensor", width: "minmax(80px, 1.3fr)", get: (row) => row.tensor, first: 1, className: "faint",
    text: (row) => shortName(row.tensor) || `tensor ${row.tensor_index}`,
  },
  ...(isRun ? [
    numeric("Min", "60px", (row) => row.min, figure, 1),
    numeric("Max", "60px", (row) => row.max, figure),
    numeric("Mean", "60px", (row) => row.mean, figure),
    numeric("Zeros", "56px", (row) => row.zeros, percent),
    numeric("Saturated", "78px", (row) => row.saturated, percent),
  ] : isRecorded ? [
    numeric("Differing", "76px", (row) => row.accumulated?.differing, count),
    numeric("Own", "60px", (row) => row.own?.differing, count),
    numeric("Of", "64px", (row) => row.accumulated?.count, count),
    numeric("Max diff", "68px", (row) => row.accumulated?.max_diff, figure),
    numeric("SNR", "64px", (row) => row.accumulated?.snr_db, decibels, 1),
  ] : [
    numeric("Own SNR", "76px", (row) => row.own?.snr_db, decibels, 1),
    numeric("Max diff", "68px", (row) => row.own?.max_diff, figure),
    numeric("Saturated", "78px", (row) => row.own?.saturated, percent),
    numeric("Accumulated", "98px", (row) => row.accumulated?.snr_db, decibels, 1),
  ]),
];

// ---- The chart

function errorAxis() {
  const finite = rows.flatMap((row) => [row.own?.snr_db, row.accumulated?.snr_db]).filter(Number.isFinite);
  const worst = Math.max(finite.reduce((a, b) => Math.min(a, b), 60), -20);
  const best = Math.min(finite.reduce((a, b) => Math.max(a, b), worst), 160);
  const step = roundStep(best - worst + 10, 4);
  const [top, bottom] = [Math.floor(worst / step) * step, Math.ceil((best + 2) / step) * step];
  const ticks = [];
  for (let value = top; value <= bottom; value += step) ticks.push([value, `${value} dB`]);
  if (rows.some((row) => row.accumulated?.snr_db === Infinity)) ticks.at(-1)[1] = "exact";
  return { ticks, place: (snr) => (bottom - snr) / (bottom - top) };
}

// Linear near 0 and logarithmic beyond, since layers differ by orders of magnitude.
function rangeAxis() {
  const low = rows.reduce((least, row) => Math.min(least, row.min ?? 0), 0);
  const high = rows.reduce((most, row) => Math.max(most, row.max ?? 0), 0) || 1;
  const largest = Math.floor(Math.log10(Math.max(high, -low)));
  const unit = 10 ** Math.min(largest - 1, 0);
  const warp = (value) => Math.asinh(value / unit);
  const place = (value) => (warp(value) - warp(low)) / (warp(high) - warp(low));
  const ticks = [[0, "0"]];
  for (let power = largest; 10 ** power >= unit; power--) {
    for (const value of [10 ** power, -(10 ** power)]) {
      const hasRoom = ticks.every(([other]) => Math.abs(place(value) - place(other)) > 0.11);
      if (value >= low && value <= high && hasRoom) ticks.push([value, figure(value)]);
    }
  }
  return { ticks, place };
}

const axis = isRun ? rangeAxis() : errorAxis();
const marks = rows.map((row) => ({
  label: row.op_index === undefined ? "in" : row.label,
  isBad: row === culprit,
  bar: isRun ? row.min !== undefined && [row.min, row.max] : row.own && [Infinity, row.own.snr_db],
  point: isRun ? row.mean : row.accumulated?.snr_db,
}));

function setUpChart() {
  const [chart, tip] = [byId("chart"), byId("tip")];
  byId("chart-title").append(...(isRun
    ? ["Range by layer"]
    : ["Error by layer ", element("span", "", "as signal-to-noise ratio: higher up is worse")]));
  byId("legend").append(...legend([
    [isRun ? "min to max" : "own", "b"],
    [isRun ? "mean" : "accumulated", "a"],
    ...(culprit ? [[isRun ? "first not finite" : isRecorded ? "first to differ" : "worst", "bad"]] : []),
  ]));
  const rowAt = (event) => rows[chartPosition(chart, event.offsetX, rows.length)];
  chart.onclick = (event) => select(rowAt(event));
  chart.onmouseleave = () => { tip.hidden = true; };
  chart.onmousemove = (event) => {
    const row = rowAt(event);
    if (!row) return;
    const figures = isRun
      ? `${figure(row.min)} to ${figure(row.max)}`
      : `own ${decibels(row.own?.snr_db)}, accumulated ${decibels(row.accumulated?.snr_db)}`;
    Object.assign(tip, { hidden: false, textContent: `${row.label} ${row.op}: ${figures}` });
    const left = Math.min(event.offsetX - tip.offsetWidth / 2, chart.clientWidth - tip.offsetWidth);
    tip.style.left = `${Math.max(left, 0) + 14}px`;
  };
}

// ---- The table, which makes elements only for the rows in view

const view = { listed: rows, column: COLUMNS[0], direction: 1, selected: undefined };

function arrange() {
  const { column, direction } = view;
  const wanted = byId("filter").value.trim().toLowerCase();
  view.listed = rows
    .filter((row) => `${row.label} ${row.op} ${row.tensor}`.toLowerCase().includes(wanted))
    .sort((left, right) => {
      const [a, b] = [column.get(left), column.get(right)];
      return (a === undefined) - (b === undefined) || direction * ((a > b) - (a < b));
    });
  [...byId("head").children].forEach((button, number) => {
    button.ariaSort = COLUMNS[number] !== column ? null : direction > 0 ? "ascending" : "descending";
  });
  byId("shown").textContent = wanted ? `${count(view.listed.length)} of ${count(rows.length)}` : "";
  byId("rows").style.height = `${view.listed.length * ROW_HEIGHT}px`;
  byId("table").scrollTop = 0;
  drawRows();
}

function drawRows() {
  const { scrollTop, clientHeight } = byId("table");
  const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - 8, 0);
  const inView = view.listed.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 16);
  byId("rows").replaceChildren(...inView.map((row, number) => {
    const cells = COLUMNS.map((column) => {
      const text = column.text ? column.text(row) : column.show(column.get(row));
      return Object.assign(element("span", column.className, text), { role: "gridcell" });
    });
    if (row === culprit) cells[1].classList.add("bad");
    const line = element("div", "row", ...cells);
    line.style.top = `${(first + number) * ROW_HEIGHT}px`;
    return Object.assign(line, {
      role: "row", title: row.tensor, ariaSelected: row === view.selected, onclick: () => select(row),
    });
  }));
}

function setUpTable() {
  const table = byId("table");
  table.style.setProperty("--columns", COLUMNS.map((column) => column.width).join(" "));
  for (const column of COLUMNS) {
    const button = element("button", column.className === "number" ? "number" : "", column.title);
    button.role = "columnheader";
    button.onclick = () => {
      view.direction = view.column === column ? -view.direction : column.first;
      view.column = column;
      arrange();
    };
    byId("head").append(button);
  }
  byId("filter").oninput = arrange;
  table.onscroll = drawRows;
  table.onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    select(view.listed[view.listed.indexOf(view.selected) + move]);
  };
  arrange();
}

function select(row) {
  if (!row) return;
  view.selected = row;
  const table = byId("table");
  const top = view.listed.indexOf(row) * ROW_HEIGHT;
  const lowest = top + 2 * ROW_HEIGHT - table.clientHeight;
  if (top >= 0) table.scrollTop = Math.min(Math.max(table.scrollTop, lowest), top);
  redraw();
}

function redraw() {
  drawChart(byId("chart"), axis, marks, view.selected?.position);
  drawRows();
  if (view.selected) showDetail(view.selected);
}

// ---- One tensor

function figuresTable(row) {
  const errors = [["Own", row.own], ["Accumulated", row.accumulated]].filter(([, error]) => error);
  const [header, ...lines] = isRun ? [
    ["Values", "Min", "Max", "Mean", "Zeros", "Saturated", "NaN", "Infinite"],
    [count(row.count), ...[row.min, row.max, row.mean].map((value) => figure(value, 4)),
      percent(row.zeros), percent(row.saturated), count(row.nans), count(row.infinities)],
  ] : [
    ["", "SNR", "Max diff", "Cosine", "Saturated", "Differing"],
    ...errors.map(([name, error]) => [name, decibels(error.snr_db), figure(error.max_diff),
      cosine(error.cosine), percent(error.saturated), percent(error.differing / error.count || 0)]),
  ];
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  if (!lines.length) return element("p", "note", "It has no partner to be compared with.");
  return element("table", "", line("th", header), ...lines.map((cells) => line("td", cells)));
}

function mapsGrid({ width, height, channels, strips }) {
  const grid = element("div", height > 1 ? "maps" : "maps flat");
  const isPair = strips.length > 1;
  const most = channels.length > 1 ? "110px" : height > 1 ? `${Math.max((110 * width) / height, 40)}px` : "1fr";
  grid.style.gridTemplateColumns = `${isPair ? "38px" : ""} repeat(${channels.length}, minmax(0, ${most}))`;
  strips.forEach((strip, side) => {
    if (isPair) grid.append(element("span", "", ["A", "B", "|A−B|"][side]));
    const levels = atob(strip);
    channels.forEach((_, number) => {
      const canvas = grid.appendChild(element("canvas"));
      const own = levels.slice(number * width * height, (number + 1) * width * height);
      drawMap(canvas, own, width, height, side === 2 ? ERROR_RAMP : VALUE_RAMP);
    });
  });
  if (channels[0] !== null) {
    grid.append(...[...(isPair ? [""] : []), ...channels].map((text) => element("span", "channel", text)));
  }
  return grid;
}

function showDetail(row) {
  const scaling = row.step ? `, scale ${figure(row.step, 5)}, zero point ${row.zero_point}` : "";
  const place = row.op_index === undefined ? "Input" : `${row.label} ${row.op}`;
  const about = ` tensor ${row.tensor_index}: ${row.dtype} [${row.shape.join(", ")}]${scaling}`;
  const parts = [element("h2", "", place), element("p", "faint", about), element("p", "name", row.tensor)];
  if (row.paired_with !== undefined) {
    parts.push(element("p", "name", `Paired by ${row.paired_by} with ${row.paired_with}`));
  }
  for (const note of row.notes ?? []) {
    parts.push(element("p", "note", `${note[0].toUpperCase()}${note.slice(1)}.`));
  }
  parts.push(figuresTable(row));
  const histogram = Object.assign(element("canvas"), { id: "histogram" });
  if (row.histogram) {
    const sides = row.histogram.counts.length > 1 ? legend([["A", "a"], ["B", "b"]]) : [];
    const title = `Histogram${report.samples > 1 ? " of one sample" : ""}, square-root scale`;
    parts.push(element("h3", "bar", title, element("span", "legend", ...sides)), histogram);
  }
  if (row.maps) {
    const { channels, low, high, gap, strips } = row.maps;
    const what = channels.length < 2 ? "Values" : `Channels that ${gap ? "differ" : "vary"} most`;
    const gaps = strips.length > 1 ? `; differences up to ${figure(gap)}` : "";
    parts.push(element("h3", "", `${what}: ${figure(low)} to ${figure(high)}${gaps}`), mapsGrid(row.maps));
  }
  byId("detail").replaceChildren(...parts);
  if (row.histogram) drawHistogram(histogram, row.histogram);
}

// ---- The heading, and what has no partner

function addFact(name, text, row) {
  const isBad = row && row === culprit;
  const fact = element(row ? "button" : "div", isBad ? "fact bad" : "fact", element("span", "", name), element("b", "", text));
  fact.onclick = () => select(row);
  byId("facts").append(fact);
}

function setUpHeading() {
  byId("kind").textContent = isRun ? "run" : "diff";
  byId("title").textContent = report.title || (isRun ? "One model's tensors" : "A against B");
  document.title = `${byId("title").textContent} – tfl-run`;
  const named = culprit && `${culprit.label} ${culprit.op}`;
  if (isRun) addFact("First NaN or infinity", named ?? "none", culprit);
  else addFact(isRecorded ? "First to differ" : "Worst by own error", named ?? "none", culprit);
  const [output] = (report.outputs ?? []).map((position) => rows[position])
    .filter((row) => row.accumulated).sort((a, b) => a.accumulated.snr_db - b.accumulated.snr_db);
  if (output) addFact(report.outputs.length > 1 ? "Worst output" : "Output", decibels(output.accumulated.snr_db));
  addFact("Operators", count(new Set(rows.filter((row) => row.op_index !== undefined).map((row) => row.label)).size));
  addFact("Samples", count(report.samples));
  for (const [side, names] of Object.entries(report.unpaired ?? {})) {
    const summary = element("summary", "", `${count(names.length)} unpaired in ${side.toUpperCase()}`);
    if (names.length) byId("unpaired").append(element("details", "card", summary, element("pre", "", names.join("\n"))));
  }
}

setUpHeading();
setUpChart();
setUpTable();
select(culprit ?? rows.find((row) => row.op_index !== undefined));
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
