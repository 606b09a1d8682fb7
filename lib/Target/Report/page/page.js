// Lays out the report of one function.

const FIRST_ROWS = 15;

function section(title, note, ...content) {
  return element("section", {}, element("h2", {}, title), element("p", {}, note), ...content);
}

/** Returns a table that shows its first rows, and a button for the rest if there are more. */
function makeTable(headings, rows) {
  if (rows.length === 0) return [];
  const makeRow = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const table = element("table", {}, makeRow("th", headings));
  const show = (shown) => shown.forEach((cells) => table.append(makeRow("td", cells)));
  show(rows.slice(0, FIRST_ROWS));
  if (rows.length <= FIRST_ROWS) return [table];
  const onclick = (event) => {
    show(rows.slice(FIRST_ROWS));
    event.target.remove();
  };
  return [table, element("button", { onclick }, `Show all ${rows.length}`)];
}

function makeTotals(entry) {
  const totals = [
    ["In all", entry.total_bytes],
    ["Arenas", Object.values(entry.pools).reduce((sum, pool) => sum + pool.bytes, 0)],
    ["Inputs", entry.input_bytes],
    ["Results", entry.result_bytes],
    ["Weights", entry.weight_bytes],
    ["State", entry.state_bytes],
  ];
  const tiles = totals.map(([name, bytes]) =>
    element("div", { title: `${bytes} bytes` }, element("dt", {}, name), element("dd", {}, formatBytes(bytes))),
  );
  return element("dl", { className: "totals" }, ...tiles);
}

function makePool(view, name, pool) {
  const buffers = view.entry.buffers.filter((buffer) => buffer.kind === "temporary" && buffer.pool === name);
  if (buffers.length === 0) return section(`Pool ${name}`, "Its arena is empty.");
  const excess = Number((100 * (pool.bytes / pool.lower_bound_bytes - 1)).toPrecision(2));
  const bound = excess > 0 ? `${excess}% over the lower bound` : "the lower bound";
  const budget = "budget_bytes" in pool ? ` The budget is ${formatBytes(pool.budget_bytes)}.` : "";
  const note = `Buffers: ${buffers.length}, colored by source line. The arena is ${formatBytes(pool.bytes)}, ${bound}.`;
  return section(`Pool ${name}`, note + budget, new ArenaChart(view, name, pool, buffers).canvas);
}

function makePeak(entry) {
  const rows = entry.buffers
    .filter((buffer) => !["weight", "state"].includes(buffer.kind) && isLiveAt(buffer, entry.peak_step))
    .sort((a, b) => b.bytes - a.bytes)
    .map((buffer) => [
      formatBytes(buffer.bytes),
      buffer.type,
      `${buffer.kind} ${buffer.name ?? ""}`,
      buffer.pool ?? "",
      formatLifetime(buffer),
      buffer.location,
    ]);
  const step = entry.profile[entry.peak_step];
  const note = `${formatBytes(entry.peak_bytes)}${step ? ` in step ${entry.peak_step} ${step.location}` : ""}`;
  return section("Live at the peak", note, ...makeTable(["Size", "Type", "Kind", "Pool", "Steps", "Source"], rows));
}

function makeCopies({ copies }) {
  const rows = copies.map((copy) => [formatBytes(copy.bytes), copy.reason, copy.location]);
  return section("Copies", rows.length ? "" : "None.", ...makeTable(["Size", "Reason", "Source"], rows));
}

function makeDecisions({ decisions }) {
  const rows = decisions.map((made) => [made.construct, made.lowering, made.reason, made.location]);
  const table = makeTable(["Construct", "Lowering", "Reason", "Source"], rows);
  return section("Branches and loops", rows.length ? "" : "None.", ...table);
}

function showEntry(entry) {
  const view = new View(entry);
  const pools = Object.entries(entry.pools).sort(([, a], [, b]) => b.bytes - a.bytes);
  const counts = Object.entries(entry.nodes).flatMap(([kind, count]) => (count ? [`${count} ${kind}`] : []));
  document.getElementById("entry").textContent = `@${entry.entry}`;
  document.querySelector("main").replaceChildren(
    makeTotals(entry),
    section(
      "Bytes in use",
      "Inputs, results and live buffers at each step. Point for details, drag to zoom, double-click to go back.",
      new UsageChart(view).canvas,
    ),
    ...pools.map(([name, pool]) => makePool(view, name, pool)),
    makePeak(entry),
    makeCopies(entry),
    makeDecisions(entry),
    section("Graph", `Nodes: ${counts.join(", ") || "none"}.`, makeGraph(entry)),
  );
  onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => view.draw();
  view.draw();
}

const report = JSON.parse(document.getElementById("report").textContent);
if (report.entries) {
  const select = document.getElementById("entries");
  const entries = Object.values(report.entries);
  for (const { entry } of entries) select.append(new Option(entry, "", false, entry === report.entry));
  select.onchange = () => showEntry(entries[select.selectedIndex]);
  select.hidden = false;
}
showEntry(report);
