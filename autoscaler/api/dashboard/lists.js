// Every list is shown a page at a time, and is narrowed by the search box.

const NARROW = matchMedia("(max-width: 900px)");
// Rows on a page, as [on a wide screen, on a narrow one].
const PAGE_SIZES = {
  alerts: [4, 3], waiting: [5, 3], requests: [5, 3], places: [8, 4],
  fleet: [40, 10], nodes: [25, 10], gone: [10, 5], events: [12, 6],
};
const pages = new Map();

const pageSize = (id) => PAGE_SIZES[id][+NARROW.matches];
const firstRow = (id) => (pages.get(id) ?? 0) * pageSize(id);
const searchWords = () => byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);

function matching(items, textOf) {
  const words = searchWords();
  return items.filter((item) => words.every((word) => textOf(item).toLowerCase().includes(word)));
}

// The pager stands above its list, so that the next page begins where the reader is.
function drawPager(id, total) {
  const last = Math.max(0, Math.ceil(total / pageSize(id)) - 1);
  const page = Math.max(0, Math.min(pages.get(id) ?? 0, last));
  pages.set(id, page);
  // A disabled button would drop the focus.
  const turner = (label, step, isAtEnd) => Object.assign(button("", label, { list: id, step }), { ariaDisabled: isAtEnd });
  const range = `${whole(firstRow(id) + 1)} to ${whole(Math.min(total, firstRow(id) + pageSize(id)))} of ${whole(total)}`;
  const parts = [element("span", "muted", range), turner("Previous", -1, page === 0), turner("Next", 1, page === last)];
  fill(`${id}-pager`, ...(last ? parts : []));
}

function drawList(id, items, draw, whenNone) {
  drawPager(id, items.length);
  const rows = items.slice(firstRow(id), firstRow(id) + pageSize(id));
  fill(id, ...(rows.length ? [draw(rows)].flat() : [whenNone && empty(whenNone)]));
  byId(`${id}-card`)?.classList.toggle("no-rows", !rows.length);
}
