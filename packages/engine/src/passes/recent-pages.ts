// The mapped pages that this process read lately, and that are therefore all but surely in memory.
// Asking the system for a page takes a call, which costs far more than copying a row from it.

const PAGE_BYTES = 4096;
const REMEMBERED = 2 ** 16;

/** A page has one place here, and pushes out the one before it. */
const recent = new Float64Array(REMEMBERED);

function visit(page: number): boolean {
  const place = page & (REMEMBERED - 1);
  const isNew = recent[place] !== page;
  recent[place] = page;
  return isNew;
}

/** Remembers the pages of these rows of the table at `address`, and gives those with a new one. */
export function coldRows(rows: Float64Array, address: number, rowBytes: number): Float64Array {
  return rows.filter((row) => {
    const start = address + row * rowBytes;
    let cold = false;
    for (let page = Math.floor(start / PAGE_BYTES); page * PAGE_BYTES < start + rowBytes; page++) {
      if (visit(page)) cold = true;
    }
    return cold;
  });
}
