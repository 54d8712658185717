// The picture of the topology. A node's colour and shape are its state, and its size its traffic.

import { COLOURS, GREY, draw, em } from "./charts.js";
import { byId, counted, escaped, isEdge, key, quantity, score, show, title, whole } from "./text.js";

export const STATES = {
  training: { text: "in this round", colour: COLOURS[2], symbol: "circle", mark: "●" },
  ready: { text: "connected", colour: COLOURS[0], symbol: "circle", mark: "●" },
  resting: { text: "not in this round", colour: "#b4bcc6", symbol: "circle", mark: "●" },
  behind: { text: "late", colour: COLOURS[1], symbol: "triangle-up", mark: "▲" },
  lost: { text: "lost", colour: COLOURS[5], symbol: "x", mark: "✖" },
  empty: { text: "empty", colour: GREY, symbol: "circle-open", mark: "○" },
};
const MOST_NAMED = 40; // edges, on a wide screen

/** Draws the nodes and links. `choose` is called with the name of an edge that is clicked. */
export async function drawNetwork(view, chosen, choose) {
  const { nodes } = view;
  const element = byId("network");
  const all = [...nodes.name.keys()];
  const edges = all.filter((at) => isEdge(nodes.name[at]));
  const isNamed = edges.length <= (element.clientWidth > 28 * em() ? MOST_NAMED : 8);
  const traffic = all.map((at) => (nodes.bytes_sent?.[at] ?? 0) + (nodes.bytes_received?.[at] ?? 0));
  const most = edges.reduce((found, at) => Math.max(found, traffic[at]), 0);
  const largest = Math.max(3, Math.min((edges.length > 16 ? 1 : 1.4) * em(), (0.5 * element.clientHeight) / Math.sqrt(edges.length)));

  function size(at) {
    if (!isEdge(nodes.name[at])) return (nodes.name[at] === "cloud" ? 1.8 : 1.2) * em();
    if (nodes.state[at] === "lost") return Math.max(largest, 8);
    return largest * (most ? 0.55 + 0.45 * Math.sqrt(traffic[at] / most) : 1);
  }

  const isShown = (at) => isNamed || !isEdge(nodes.name[at]) || nodes.name[at] === chosen;
  const points = {
    x: nodes.x,
    y: nodes.y,
    mode: "markers+text",
    text: all.map((at) => (isShown(at) ? escaped(shortName(nodes, at, edges.length)) : "")),
    textposition: all.map((at) => side(nodes, at, edges.length)),
    textfont: { size: (edges.length > 16 ? 0.7 : 0.85) * em() },
    hovertext: all.map((at) => details(view, at)),
    hoverinfo: "text",
    cliponaxis: false,
    marker: {
      size: all.map(size),
      opacity: 1,
      color: nodes.state.map((state) => STATES[state].colour),
      symbol: all.map((at) =>
        isEdge(nodes.name[at]) || nodes.state[at] === "lost" ? STATES[nodes.state[at]].symbol : "square"),
      line: {
        color: "#1c2530",
        width: all.map((at) => (nodes.name[at] === chosen ? 3 : Number(nodes.state[at] === "empty"))),
      },
    },
  };
  const hidden = { visible: false, range: [-1, 1] };
  const [across, down] = (isNamed ? [5.4, 2] : [0.8, 0.8]).map((room) => room * em()); // for names
  await draw(element, [...linkTraces(nodes), points], {
    xaxis: hidden,
    yaxis: hidden,
    hovermode: "closest",
    margin: { l: across, r: across, t: down, b: down },
  });
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", (click) => choose(nodes.name[click.points[0].pointIndex]));

  byId("legend").replaceChildren(...Object.entries(STATES).flatMap(([state, { text, colour, mark }]) => {
    const count = edges.filter((at) => nodes.state[at] === state).length;
    return count ? [key(mark, colour, `${whole(count)} ${text}`)] : [];
  }));
  let note = "A larger edge has had more traffic. Point at a node for its figures.";
  if (nodes.is_mesh) note = "The edges exchange models. The cloud only hands out the first.";
  if (view.hides_sample) note = "Privacy for edges keeps secret who trains when, so that is not shown.";
  show("network-note", nodes.links ? note : `${note} The links are too many to draw.`);
}

/** In a mesh the cloud only hands out the first model, and its links would hide the edges' own. */
function drawnLinks(nodes) {
  const links = nodes.links ?? [];
  return nodes.is_mesh ? links.filter((ends) => ends.every((at) => isEdge(nodes.name[at]))) : links;
}

/** Two traces: the idle links, and those of edges that are training. */
function linkTraces(nodes) {
  const links = drawnLinks(nodes);
  const opacity = Math.max(0.06, Math.min(0.8, 6 / Math.sqrt(links.length)));
  const [idle, busy] = [GREY, STATES.training.colour].map((color) => (
    { x: [], y: [], mode: "lines", hoverinfo: "skip", opacity, line: { color, width: 1.5 } }));
  for (const ends of links) {
    const trace = ends.some((at) => nodes.state[at] === "training") ? busy : idle;
    trace.x.push(...ends.map((at) => nodes.x[at]), null);
    trace.y.push(...ends.map((at) => nodes.y[at]), null);
  }
  return [idle, busy];
}

function shortName(nodes, at, edges) {
  const sites = nodes.site.filter(Boolean);
  const hasOwnSite = nodes.site[at] && new Set(sites).size === sites.length;
  const { label } = nodes;
  const isShared = label[at] && label.indexOf(label[at]) !== label.lastIndexOf(label[at]);
  const own = isShared ? `${nodes.name[at].slice("edge-".length)}: ${label[at]}` : label[at];
  const letters = [...(own || (hasOwnSite ? nodes.site[at] : nodes.name[at]))];
  const most = edges > 16 ? 10 : 13;
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : letters.join("");
}

/** An edge's name goes on its outer side. */
function side(nodes, at, edges) {
  if (!isEdge(nodes.name[at])) return "bottom center";
  const [x, y] = [nodes.x[at], nodes.y[at]];
  const height = Math.abs(y) < (edges > 16 ? 0.999 : 0.96) ? "middle" : y > 0 ? "top" : "bottom";
  return `${height} ${Math.abs(x) < 0.01 ? "center" : x > 0 ? "right" : "left"}`;
}

function details({ nodes, noun, metric, metric_names }, at) {
  const lines = [title(nodes, at), STATES[nodes.state[at]].text];
  if (nodes.rows[at]) lines.push(counted(nodes.rows[at], `training ${noun}`));
  if (nodes.score[at] != null) lines.push(`${metric_names[metric]} ${score(nodes.score[at])}`);
  if (nodes.bytes_sent) {
    lines.push(`sent ${quantity(nodes.bytes_sent[at], "B")}, received ${quantity(nodes.bytes_received[at], "B")}`);
  }
  return lines.map(escaped).join("<br>");
}
