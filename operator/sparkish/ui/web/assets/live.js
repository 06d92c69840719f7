// Keeps `app` current on the live page. It polls `run.json`, and subscribes to `end`, whose messages have the
// final data: the driver exits too soon after its program for a poll to get them.

const FIRST_REFRESH_SECONDS = 1;
const RECONNECT_SECONDS = 3;
const HIDDEN_TAB_REFRESH_SECONDS = 30;
// The header warns if a response takes longer.
const SLOW_RESPONSE_SECONDS = 10;
// States only advance, but a poll's response can arrive after a later message of the subscription.
const STATE_RANKS = { running: 0, lost: 0, stopped: 1, succeeded: 2, failed: 2, interrupted: 2 };

const connection = {
  // The latest data, which becomes `app` when no pointer is pressed.
  data: null,
  // The `performance.now()` of that data, and of the first error of `endEvents` after it.
  receiveTime: 0,
  errorTime: null,
  endEvents: null,
  // Starts the next poll at once.
  cancelDelay: null,
  pointerRelease: null,
};

const isOutcomeKnown = () => STATE_RANKS[connection.data?.state] === 2;

// A refresh between the press and the release of a pointer could move its target, which loses the click.
function trackPointerRelease(event) {
  if (!event.isPrimary) return;
  connection.pointerRelease = new Promise((resolve) => {
    // The timer runs after the `click` event.
    onpointerup = onpointercancel = () => setTimeout(resolve);
    // A context menu or a scroll bar can consume the release.
    onpointermove = (event) => event.buttons || resolve();
  });
}

async function showData(data) {
  connection.data = data;
  await connection.pointerRelease;
  app = connection.data;
  renderPage();
}

function showStaleData() {
  if (connection.data?.state === "running") showData({ ...connection.data, isStale: true });
}

function showLostDriver() {
  const { data, receiveTime, errorTime } = connection;
  if (data?.state !== "running") return;
  const disconnectTime = data.seconds + ((errorTime ?? receiveTime) - receiveTime) / 1000;
  showData({ ...data, state: "lost", isStale: false, disconnectTime });
}

function receiveData(data) {
  const previousData = connection.data;
  const isSameContext = data.unix_time === previousData?.unix_time;
  if (isSameContext && STATE_RANKS[data.state] < STATE_RANKS[previousData.state]) return;
  connection.receiveTime = performance.now();
  connection.errorTime = null;
  showData(data);
  if (isOutcomeKnown()) {
    connection.endEvents.close();
  } else if (previousData?.unix_time && !isSameContext) {
    // Another context now uses the port.
    subscribeToEnd();
    updateView({ job: null, stage: null, query: null, zoom: null }, true);
  } else if (connection.endEvents.readyState === EventSource.CLOSED) {
    subscribeToEnd();
  }
}

function subscribeToEnd() {
  connection.endEvents?.close();
  connection.endEvents = Object.assign(new EventSource("end"), {
    onmessage: (event) => receiveData(decodeTimeline(JSON.parse(event.data))),
    onerror: () => {
      connection.errorTime ??= performance.now();
      connection.cancelDelay?.();
    },
  });
}

// Fetch the data once. Return the seconds until the next poll, which the driver sets in a header.
async function pollDriver() {
  const slowResponseTimer = setTimeout(showStaleData, SLOW_RESPONSE_SECONDS * 1000);
  try {
    const timeline = connection.data?.timeline;
    const response = await fetch(`run.json?cursor=${timeline?.cursor ?? ""}`);
    receiveData(decodeTimeline(await response.json(), timeline));
    // The first response has all tasks, so its cost does not predict that of the next.
    return timeline?.cursor ? Number(response.headers.get("Sparkish-Pause-Seconds")) : FIRST_REFRESH_SECONDS;
  } catch {
    // The port closes shortly before the final message of an open subscription.
    if (connection.endEvents.readyState === EventSource.OPEN) showStaleData();
    else showLostDriver();
    return RECONNECT_SECONDS;
  } finally {
    clearTimeout(slowResponseTimer);
  }
}

async function followDriver() {
  addEventListener("pointerdown", trackPointerRelease);
  document.onvisibilitychange = () => document.hidden || connection.cancelDelay?.();
  subscribeToEnd();
  while (!isOutcomeKnown()) {
    const delaySeconds = Math.max(await pollDriver(), document.hidden ? HIDDEN_TAB_REFRESH_SECONDS : 0);
    await new Promise((resolve) => {
      connection.cancelDelay = resolve;
      setTimeout(resolve, delaySeconds * 1000);
    });
  }
}
