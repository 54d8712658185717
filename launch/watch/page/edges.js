// The table of edges, and one edge beside all the others.

import { COLOURS, GREY, draw } from "./charts.js";
import { STATES } from "./network.js";
import { byId, counted, isEdge, key, make, quantity, score, show, title, whole } from "./text.js";

const MOST_ROWS = 40; // with more edges, a histogram shows them all, and sorting finds the rest
let order = { column: 0, sign: 1 };

const classColour = (at) => COLOURS[at] ?? GREY;
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** Each column's heading, the value that it is sorted by, and how that is shown. */
function columnsOf(view) {
  const { nodes, noun } = view;
  const ofKey = (heading, name, format) =>
    nodes[name] && { heading, value: (at) => nodes[name][at], shown: (at) => format(nodes[name][at]) };
  const rows = view.has_noisy_counts ? "Training size, noisy" : `Training ${noun}s`;
  const firstShare = (at) => nodes.classes[at][0] / nodes.classes[at].reduce((a, b) => a + b, 0) || 0;
  return [
    { heading: "Edge", value: (at) => at, shown: (at) => title(nodes, at) },
    ofKey(view.metric_names[view.metric], "score", score),
    nodes.rows.some(Boolean) && ofKey(rows, "rows", whole),
    ofKey("Sent", "bytes_sent", (value) => quantity(value, "B")),
    ofKey("State", "state", (state) => STATES[state].text),
    nodes.classes.some((counts) => counts.some(Boolean)) &&
      { heading: "Class mix", value: firstShare, shown: (at) => mix(view, at) },
    ofKey(`Test ${noun}s`, "test_rows", whole),
    ofKey("Received", "bytes_received", (value) => quantity(value, "B")),
    nodes.joules?.some(Boolean) && ofKey("Energy", "joules", (value) => quantity(value, "J")),
  ].filter(Boolean);
}

function mix({ nodes, classes }, at) {
  const parts = nodes.classes[at].map((count, index) => {
    const part = make("span");
    Object.assign(part.style, { flexGrow: count, background: classColour(index) });
    return part;
  });
  const counts = nodes.classes[at].map((count, index) => `${classes[index]}: ${whole(count)}`);
  return make("div", { className: "mix", title: counts.join(", "), role: "img" }, ...parts);
}

/** Fills the section. `choose` is called with an edge's name, and `redraw` when the order changes. */
export function drawEdges(view, chosen, choose, redraw) {
  const { nodes } = view;
  const edges = [...nodes.name.keys()].filter((at) => isEdge(nodes.name[at]) && nodes.state[at] !== "empty");
  const columns = columnsOf(view);
  const { value } = columns[order.column] ?? columns[0];
  const wanted = byId("search").value.trim().toLowerCase();
  const found = edges.filter((at) => title(nodes, at).toLowerCase().includes(wanted)).sort((a, b) => {
    const [first, second] = [value(a), value(b)];
    if (first == null || second == null) return (first == null) - (second == null);
    return order.sign * ((first > second) - (first < second));
  });

  const headings = columns.map(({ heading }, column) => {
    const onclick = () => {
      order = { column, sign: order.column === column ? -order.sign : 1 };
      redraw();
    };
    const ariaSort = column !== order.column ? null : order.sign > 0 ? "ascending" : "descending";
    return make("th", { scope: "col", ariaSort }, make("button", { onclick }, heading));
  });
  const rows = found.slice(0, MOST_ROWS).map((at) => make(
    "tr",
    { className: nodes.name[at] === chosen ? "chosen" : "", onclick: () => choose(nodes.name[at]) },
    ...columns.map(({ shown }) => make("td", {}, shown(at))),
  ));
  byId("edges").replaceChildren(make("thead", {}, make("tr", {}, ...headings)), make("tbody", {}, ...rows));
  byId("search").hidden = edges.length <= 12;

  const hasMix = columns.some(({ heading }) => heading === "Class mix");
  const names = hasMix ? view.classes.slice(0, COLOURS.length) : [];
  if (hasMix && view.classes.length > names.length) names.push("the others");
  byId("classes").replaceChildren(...names.map((name, at) => key("■", classColour(at), name)));
  show("edges-note", [
    found.length > MOST_ROWS && `These are the first ${MOST_ROWS} of ${counted(found.length, "edge")}.`,
    "Click a heading to sort, or an edge to set it beside everyone.",
    nodes.scored_in != null && `Each score is on the edge's own test ${view.noun}s, after round ${whole(nodes.scored_in)}.`,
  ].filter(Boolean).join(" "));
  drawOwn(view, edges, nodes.name.indexOf(chosen));
  drawSpread(view, edges);
}

function drawOwn(view, edges, at) {
  const { nodes, noun } = view;
  byId("own").hidden = !edges.includes(at);
  if (!edges.includes(at)) return;
  const sum = (values) => values && edges.reduce((total, edge) => total + values[edge], 0);
  const curve = view.curves[view.metric];
  const overall = curve?.y[curve.x.indexOf(nodes.scored_in)];
  const rows = [
    [view.has_noisy_counts ? "Training size, noisy" : capitalised(`training ${noun}s`), whole(nodes.rows[at]), whole(sum(nodes.rows))],
    [view.metric_names[view.metric], score(nodes.score[at]), score(overall)],
    ["Sent", quantity(nodes.bytes_sent?.[at], "B"), quantity(sum(nodes.bytes_sent), "B")],
  ];
  byId("own").replaceChildren(make(
    "table",
    {},
    make("tr", {}, ...["", title(nodes, at), `All ${counted(edges.length, "edge")}`].map((text) => make("th", {}, text))),
    ...rows.map((cells) => make("tr", {}, ...cells.map((text) => make("td", {}, text)))),
  ));
}

function drawSpread({ nodes, metric, metric_names }, edges) {
  const x = edges.map((at) => nodes.score[at]).filter((value) => value != null);
  byId("spread").hidden = x.length <= MOST_ROWS;
  if (x.length <= MOST_ROWS) return;
  draw(byId("spread"), [{ type: "histogram", x, nbinsx: 25, marker: { color: COLOURS[0] } }], {
    xaxis: { title: { text: `${metric_names[metric]} on each edge`, standoff: 4 } },
    yaxis: { title: { text: "Edges", standoff: 4 } },
    bargap: 0.05,
  });
}
