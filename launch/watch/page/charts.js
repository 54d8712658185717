// The curves, and what all charts have in common.

import { byId, make } from "./text.js";

// The first seven are Okabe and Ito's, which people with any common colour blindness can tell apart.
export const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442",
  "#332288", "#882255", "#999933", "#1c2530", "#bbccee"];
export const GREY = "#76818e";
const BOUNDED = ["accuracy", "balanced_accuracy", "recall", "specificity", "precision", "f1", "auc",
  "auprc", "c_index"];
const LEAST_SPAN = 0.2; // of an axis for such a score, so that a flat curve looks flat

/** The page's font size, in pixels. */
export const em = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

/** Draws or redraws a chart. Its axes are fixed, so that a finger on it scrolls the page. */
export function draw(element, traces, { xaxis, yaxis, ...layout }) {
  const axis = { fixedrange: true, automargin: true, gridcolor: "#e6eaef", zeroline: false };
  return Plotly.react(element, traces, {
    font: { family: "system-ui, sans-serif", size: 0.85 * em(), color: "#1c2530" },
    margin: { l: 8, r: 12, t: 8, b: 8 },
    width: element.clientWidth,
    height: element.clientHeight,
    showlegend: false,
    dragmode: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...layout,
  }, { displayModeBar: false });
}

function line({ x, y }, name, colour, dash) {
  const mode = x.length < 30 && !dash ? "lines+markers" : "lines";
  return { x, y, name, mode, line: { color: colour, width: dash ? 2 : 3, dash }, cliponaxis: false };
}

function roundAxis(view) {
  // A long run's first rounds would be squeezed into a corner, so the axis doubles as it fills.
  const room = 25 * 2 ** Math.max(0, Math.ceil(Math.log2(view.done / 25)));
  const last = Math.max(1, view.status === "finished" ? view.done : Math.min(room, view.planned));
  return { title: { text: "Round", standoff: 4 }, range: [0, last], dtick: last < 6 ? 1 : undefined };
}

const legend = { showlegend: true, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" } };

/** The learning curve, with what a constant answer scores. */
export function drawScore(view, metric) {
  const curve = view.curves[metric] ?? { x: [], y: [] };
  const xaxis = roundAxis(view);
  const traces = [line(curve, "The model", COLOURS[0])];
  if (metric in view.constant) {
    const y = [view.constant[metric], view.constant[metric]];
    traces.push(line({ x: xaxis.range, y }, "A constant answer", GREY, "dash"));
  }
  let yaxis = { rangemode: "tozero" };
  if (BOUNDED.includes(metric)) {
    const values = traces.flatMap((trace) => trace.y);
    yaxis = { range: [Math.max(0, Math.min(...values, 1) - LEAST_SPAN / 2), 1] };
    yaxis.range[0] = Math.min(yaxis.range[0], 1 - LEAST_SPAN);
  }
  draw(byId("curve"), traces, { xaxis, yaxis, ...legend });
}

const SMALL_CHARTS = [
  { title: "Loss", keys: { loss: "Test", train_loss: "Training" } },
  { title: "Bytes sent so far, measured", keys: { bytes: "Bytes" }, unit: "B" },
  { title: "Energy so far, modelled", keys: { joules: "Joules" }, unit: "J" },
  { title: "Privacy spent so far, as ε", keys: { epsilon: "ε" } },
];

/** The loss and the costs: a chart for each that this run has. */
export function drawCosts(view) {
  const cards = byId("costs").children;
  const shown = SMALL_CHARTS.map(({ title, keys }, at) => {
    if (!cards[at]) {
      const chart = make("div", { className: "chart short" });
      byId("costs").append(make("section", { className: "card" }, make("h2", {}, title), chart));
    }
    const present = Object.keys(keys).filter((key) => view.curves[key]?.y.some(Boolean));
    cards[at].hidden = !present.length;
    return present;
  });
  SMALL_CHARTS.forEach(({ keys, unit }, at) => {
    if (!shown[at].length) return;
    const traces = shown[at].map((key, index) => line(view.curves[key], keys[key], COLOURS[index]));
    const yaxis = { rangemode: "tozero", ...(unit && { tickformat: "~s", ticksuffix: unit }) };
    draw(cards[at].lastChild, traces, { xaxis: roundAxis(view), yaxis, ...(at === 0 && legend) });
  });
}
