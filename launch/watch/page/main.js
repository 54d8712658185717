// Asks the server for the run's state twice a second, and draws it when it has changed.

import { drawCosts, drawScore } from "./charts.js";
import { drawControls, exchange } from "./controls.js";
import { drawEdges } from "./edges.js";
import { drawNetwork } from "./network.js";
import { byId, make, show, whole } from "./text.js";

const ASK_MS = 500;
const REPLAY_STEPS = 60; // a longer run is replayed several rounds at a time
const STATUS = {
  running: "Running", finished: "Finished", failed: "Failed", interrupted: "Interrupted", stopped: "Stopped",
};

let view = null; // the server's last answer
let viewText = "";
let round = null; // that is being looked at, or null for the latest
let isReplaying = false;
let metric = null; // the viewer's choice
let chosen = null; // the edge that the viewer has picked
let wake = () => {};

async function follow() {
  for (;;) {
    const next = new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, ASK_MS);
    });
    await ask();
    await next;
    if (isReplaying) {
      round += Math.ceil(view.done / REPLAY_STEPS);
      if (round >= view.done) [round, isReplaying] = [null, false];
    }
  }
}

async function ask() {
  let text, hasNewControls;
  try {
    const response = await fetch(round === null ? "view" : `view?round=${round}`);
    text = await response.text();
    if (!response.ok) return interrupted(text);
    hasNewControls = await exchange();
  } catch {
    return interrupted(view?.status === "finished"
      ? "This page's server has ended. To replay the run, use fedrig watch."
      : "This page's server does not answer. What you see may be out of date.");
  }
  if (text === viewText && !hasNewControls) return;
  const fresh = JSON.parse(text);
  if (view && fresh.name !== view.name) [round, isReplaying, chosen] = [null, false, null];
  [view, viewText] = [fresh, text];
  await draw();
}

function interrupted(reason) {
  [viewText, isReplaying] = ["", false];
  show("notice", [view?.notice, reason].filter(Boolean).join(" "));
}

function choose(name) {
  chosen = name === chosen ? null : name;
  draw();
}

async function draw() {
  if (!view) return;
  document.title = `${view.name} – fedrig`;
  show("name", view.name);
  show("summary", view.summary);
  show("status", view.lobby ? "Lobby" : STATUS[view.status]);
  byId("status").className = `badge ${view.status}`;
  show("notice", view.notice);
  show("stage", view.stage);
  drawControls(view);
  byId("run").hidden = !view.nodes;
  if (!view.nodes) return;
  drawTimeline();
  byId("tiles").replaceChildren(...view.tiles.map(([title, value, note]) => make(
    "div", {}, make("dt", {}, title), make("dd", { className: "value" }, value), make("dd", { className: "quiet" }, note),
  )));
  drawEvents();
  drawScore(view, drawMetrics());
  drawCosts(view);
  drawEdges(view, chosen, choose, draw);
  await drawNetwork(view, chosen, choose);
}

function drawTimeline() {
  show("round-text", `Round ${whole(view.round)} of ${whole(view.planned)}`);
  Object.assign(byId("round"), { max: view.done, value: round ?? view.done });
  show("play", isReplaying ? "Pause" : round === null ? "Replay" : "Play");
  show("latest", round === null ? "" : view.status === "running" ? "Back to live" : "To the end");
}

function drawEvents() {
  const items = view.events.map(({ round, text, is_bad }) => make(
    "li", { className: is_bad ? "bad" : "" }, make("span", { className: "quiet" }, `Round ${whole(round)}`), text,
  ));
  const nothing = make("li", { className: "quiet" }, "No faults, elections or late arrivals so far.");
  byId("events").replaceChildren(...(items.length ? items : [nothing]));
}

/** Offers the scores that this run has, and returns the one to show. */
function drawMetrics() {
  const keys = Object.keys(view.metric_names).filter((key) => key in view.curves || key === view.metric);
  const shown = keys.includes(metric) ? metric : view.metric;
  if (keys.join() !== [...byId("metric").options].map(({ value }) => value).join()) {
    byId("metric").replaceChildren(...keys.map((value) => make("option", { value }, view.metric_names[value])));
  }
  if (byId("metric").value !== shown) byId("metric").value = shown;
  return shown;
}

function goTo(wanted, replays) {
  [round, isReplaying] = [wanted, replays];
  drawTimeline();
  wake();
}

byId("play").onclick = () => goTo(round ?? 0, !isReplaying);
byId("latest").onclick = () => goTo(null, false);
byId("round").oninput = ({ target }) => goTo(target.valueAsNumber < view.done ? target.valueAsNumber : null, false);
byId("metric").onchange = ({ target }) => {
  metric = target.value;
  draw();
};
byId("search").oninput = draw;
addEventListener("resize", draw);
follow();
