// The dialog that explains one name. It follows the loop for as long as it is open.

const LOG_PATIENCE_MS = 60000;

let explained = null; // { name, otherwise, isAsking, answeredAt, node } while the dialog is open

// `otherwise` is explained if the loop knows nothing called `name`.
function openExplanation(name, otherwise = null) {
  explained = { name, otherwise, answeredAt: null };
  byId("answers").classList.remove("stale");
  fill("answers", empty("Asking the loop…"));
  for (const id of ["explained-at", "log-note", "log"]) fill(id);
  byId("log-part").hidden = byId("log").hidden = true;
  if (!byId("explanation").open) byId("explanation").showModal();
  refreshExplanation();
}

async function refreshExplanation() {
  const shown = explained;
  if (!shown || shown.isAsking) return;
  shown.isAsking = true;
  const answers = await ask(`v1/explain?${new URLSearchParams({ name: shown.name })}`);
  await released;
  shown.isAsking = false;
  if (shown !== explained) return;
  if (answers.status === 404 && shown.answeredAt === null && shown.otherwise) return openExplanation(shown.otherwise);
  const cause = answers.status === 404 ? "The loop no longer knows this name." : answers.error;
  if (!answers.error) drawExplanation(shown, answers);
  else if (shown.answeredAt !== null) markOutOfDate(cause);
  else fill("answers", element("p", "", ...prose(answers.error)));
}

function drawExplanation(shown, answers) {
  const { now, ticked_at: tickedAt, stale } = latest.status;
  shown.answeredAt = tickedAt;
  shown.node = answers.find(({ kind }) => kind === "node" || kind === "head")?.name;
  fill("answers", ...answers.map((answer) => article(answer, now)));
  byId("log-part").hidden = !shown.node;
  if (stale) return markOutOfDate("The loop has stalled.");
  byId("answers").classList.remove("stale");
  fill("explained-at", `As of ${clock(tickedAt, now)}`);
}

function markOutOfDate(cause) {
  if (!explained || explained.answeredAt === null) return;
  byId("answers").classList.add("stale");
  fill("explained-at", element("strong", "bad toned", ...prose(`${cause} ${ageOf(explained.answeredAt)}`)));
}

function article({ kind, name, summary, facts, events }, now) {
  return keyed(kind + name, element(
    "article",
    "",
    element("h3", "", `${kind} ${name}`),
    element("p", "", ...prose(summary)),
    factList(facts.map(({ label, text }) => [label, ...prose(text)])),
    ...events.map((event) => eventLine(event, now, event.message)),
  ));
}

// Only on demand, since on AWS each reading is a call to the provider.
async function readLog() {
  const shown = explained;
  fill("log-note", "Reading…");
  const { log, error, status } = await ask(`v1/logs?${new URLSearchParams({ node: shown.node })}`, LOG_PATIENCE_MS);
  if (shown !== explained) return;
  const refusal = "Logs may hold secrets, so this link does not show them. Run `autoscaler dashboard --logs` for one that does.";
  const outcome = log?.trim() ? `Read at ${clock(loopTime(), loopTime())}.` : "The node has left no log yet.";
  fill("log-note", ...prose(status === 401 ? refusal : error ?? outcome));
  // Without colours, and with only the last state of a line that a progress bar has redrawn.
  const lines = (log ?? "").replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").trimEnd().split("\n");
  fill("log", lines.map((line) => line.trimEnd().split("\r").at(-1)).join("\n"));
  byId("log").hidden = !log?.trim();
  byId("log").scrollTop = byId("log").scrollHeight;
}

byId("read-log").onclick = readLog;
byId("close").onclick = () => byId("explanation").close();
byId("explanation").onclose = () => byId("explanation").open || (explained = null);
