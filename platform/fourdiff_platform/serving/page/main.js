// Starts the page, keeps it in touch with the server, and shows what is wrong.
import "./photographs.js";
import "./stage.js";
import "./view.js";
import "./controls.js";
import { refresh, update } from "./requests.js";
import { useToken } from "./server.js";
import { $, draw, onDraw, state } from "./state.js";

const POLL_MS = 3000;
let lastGood = null; // the last answer that gave a finished picture

$("login").onsubmit = (event) => {
  event.preventDefault();
  useToken($("token").value);
  state.problems.file = "";
  refresh();
};
$("retry").onclick = () => update();
$("back").onclick = () => {
  Object.assign(state, lastGood.request.points);
  update();
};

onDraw(() => {
  const { server, file, request } = state.problems;
  if (state.current || !state.latest) lastGood = state.latest;
  const [message, text] = [server || request || file, $("problem").firstElementChild];
  if (text.textContent !== message) text.textContent = message;
  $("problem").hidden = !message;
  $("retry").hidden = !request;
  $("back").hidden = !request || !lastGood;
});

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

draw();
poll();
