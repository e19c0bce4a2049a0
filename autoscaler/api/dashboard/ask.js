// Asks the loop.

// The link's own token may be the one that also reads logs.
const TOKEN = new URLSearchParams(location.search).get("token") || document.querySelector("meta[name=viewer-token]").content;
const PATIENCE_MS = 10000;

// Resolves to the answer, or to { error, status }. The status is 0 if the loop did not answer.
async function ask(path, patience = PATIENCE_MS) {
  let status = 0;
  try {
    const response = await fetch(path, { headers: { Authorization: `Bearer ${TOKEN}` }, signal: AbortSignal.timeout(patience) });
    status = response.status;
    const answer = await response.json();
    if (status === 401) return { status, error: "The loop has a new token. Run `autoscaler dashboard` for the new link." };
    return response.ok ? answer : { status, error: answer.detail ?? `The loop answered with status ${status}.` };
  } catch {
    return { status, error: `The loop is unreachable${status ? ` (status ${status})` : ""}.` };
  }
}
