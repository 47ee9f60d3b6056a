// Calls to the API, with the token, and with failures put in words.
import { $ } from "./state.js";

let token = sessionStorage.getItem("token") ?? "";

export function useToken(text) {
  token = text.trim();
  sessionStorage.setItem("token", token);
}

// With `fields`, it is a POST, in which an array repeats its field. An error has the answer's `status`, if there was one.
export async function call(path, fields, signal) {
  const body = fields && new FormData();
  for (const [name, values] of Object.entries(fields ?? {})) [values].flat().forEach((value) => body.append(name, value));
  const sent = token;
  const headers = sent ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(sent))}` } : {};
  let answer;
  try {
    answer = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", body, headers, signal });
    if (sent === token) $("login").hidden = answer.status !== 401;
    if (answer.ok) return await answer.json();
  } catch {
    throw new Error("The server does not answer. If it has stopped, start it again with `fourdiff serve`.");
  }
  let { detail } = await answer.json().catch(() => ({}));
  if (answer.status === 401) {
    detail = `${sent ? "That token is wrong" : "This server needs a token"}. Enter its FOURDIFF_SERVE_TOKEN.`;
  }
  detail ??= `The server answered ${answer.status}. Its log may say why.`;
  throw Object.assign(new Error(detail), { status: answer.status });
}
