// The lobby, and what only the holder of the token sees and does.

import { byId, counted, make, show } from "./text.js";

const PACES = [0, 1, 2, 3, 5, 10, 30];
let controls = null; // the join code and the pace, once the server has accepted the token

/** Takes the token out of the address bar, which a projector would show to the whole room. */
function keepToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}
keepToken();
addEventListener("hashchange", keepToken);

/** Fetches the controls, after giving the order if there is one. Says whether they changed. */
export async function exchange(order) {
  const before = JSON.stringify(controls);
  const token = sessionStorage.getItem("token");
  if (token) {
    const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
    const request = order ? { method: "POST", body: JSON.stringify(order) } : {};
    const response = await fetch("controls", { headers, ...request });
    if (response.status === 403) sessionStorage.removeItem("token"); // it was another run's
    controls = response.ok ? await response.json() : null;
  }
  return JSON.stringify(controls) !== before;
}

byId("start").onclick = () => exchange({ start: true });
byId("pace").onchange = () => exchange({ pace: Number(byId("pace").value) });

export function drawControls(view) {
  const pace = view.status === "running" ? controls?.pace : null;
  byId("pace-control").hidden = pace == null;
  if (pace != null && (byId("pace").value === "" || Number(byId("pace").value) !== pace)) {
    const paces = [...new Set([...PACES, pace])].sort((a, b) => a - b);
    byId("pace").replaceChildren(...paces.map((value) =>
      make("option", { value, selected: value === pace }, value ? `${value} s a round` : "full speed")));
  }
  byId("lobby").hidden = !view.lobby;
  if (view.lobby) drawLobby(view.lobby);
}

function drawLobby({ addresses: [first, ...others], ports, is_manual, edges }) {
  const words = ["fedrig node", `--join ${first}`, ...(is_manual ? ['--name "YOUR NAME"'] : [])];
  if (byId("join-command").textContent !== words.join(" ")) {
    byId("join-command").replaceChildren(
      ...words.flatMap((word) => [" ", make("span", { className: "unbroken" }, word)]).slice(1));
  }
  show("other-addresses", others.length ? `From another network: ${others.join(" or ")}` : "");
  show("join-code", controls?.code ?? "Ask whoever started the run");
  show("ports", `The firewall of the machine that runs this must let in ${ports}.`);
  show("joined-count", edges.length ? `${counted(edges.length, "edge")} joined` : "Nobody has joined yet");
  const isShared = (label) => label && edges.filter((edge) => edge.label === label).length > 1;
  byId("joined").replaceChildren(...edges.map(({ name, label }) =>
    make("li", {}, isShared(label) ? `${label} (${name})` : label || name)));
  show("start", controls && is_manual ? `Start with ${counted(edges.length, "edge")}` : "");
  byId("start").disabled = !edges.length;
}
