// The graph, a node a row, with each body indented under its node. An arc in the margin joins a
// node to each one that it waits for.

const ROW_HEIGHT = 22;
const GUTTER = 56;
const INDENT = 36;

/** Makes an element. Strings among its children become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** Yields the rows that are not folded away: nodes, and the titles of arms. */
function* listRows(nodes, folded, depth = 0) {
  for (const node of nodes) {
    yield { node, depth };
    if (!node.bodies || folded.has(node)) continue;
    for (const [arm, body] of node.bodies.entries()) {
      if (node.bodies.length > 1)
        yield { title: node.kind === "switch" ? `case ${arm}` : ["then", "else"][arm], depth: depth + 1 };
      yield* listRows(body, folded, depth + 1);
    }
  }
}

function drawEdges(rows) {
  const points = new Map();
  const svg = svgElement("svg", { width: "100%", height: rows.length * ROW_HEIGHT });
  for (const [row, { node, depth }] of rows.entries()) {
    if (!node) continue;
    const [x, y] = [GUTTER - 12 + depth * INDENT, (row + 0.5) * ROW_HEIGHT];
    points.set(node.step, y);
    svg.append(svgElement("circle", { cx: x, cy: y, r: 3 }));
    for (const from of node.after.map((step) => points.get(step))) {
      const bend = x - Math.min(GUTTER - 4, 14 * Math.log2((y - from) / ROW_HEIGHT));
      svg.append(svgElement("path", { d: `M${x} ${from} C${bend} ${from} ${bend} ${y} ${x} ${y}` }));
    }
  }
  return svg;
}

function makeGraph(entry) {
  const graph = element("div", { className: "graph" });
  const folded = new Set();

  function describe(node) {
    const name = `${node.step} ${node.guarded ? "guarded " : ""}${node.kind}`;
    const onclick = () => {
      if (!folded.delete(node)) folded.add(node);
      draw();
    };
    const after = node.after.length ? `after ${node.after.join(", ")}` : "";
    return [
      node.bodies
        ? element("button", { onclick, ariaExpanded: !folded.has(node) }, `${name} ${folded.has(node) ? "▸" : "▾"}`)
        : element("b", {}, name),
      element("code", {}, node.kernels?.join(" + ") ?? ""),
      element("span", {}, after),
      element("span", {}, entry.profile[node.step].location.replaceAll("\n", " ")),
    ];
  }

  function draw() {
    const rows = [...listRows(entry.graph, folded)];
    const content = new DocumentFragment();
    for (const { node, title, depth } of rows) {
      const row = element("div", { className: "row" }, ...(node ? describe(node) : [element("i", {}, title)]));
      row.style.height = `${ROW_HEIGHT}px`;
      row.style.paddingLeft = `${GUTTER + depth * INDENT}px`;
      content.append(row);
    }
    graph.replaceChildren(content, drawEdges(rows));
  }

  draw();
  return graph;
}
