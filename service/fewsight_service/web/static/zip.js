// Opens a zip in the browser, so that its images are handled exactly as a folder's are.

import { CODE_PAGES } from "./constants.js";
import { choose } from "./dialog.js";
import { reading } from "./files.js";

const [END, END_64, MEMBER] = [0x06054b50, 0x07064b50, 0x02014b50];
const [SIZES_64, UNICODE_NAME] = [0x0001, 0x7075];
const MOST_MEMBERS = 250_000;
const ENCODINGS = {
  cp850: "Western Europe",
  cp437: "US",
  cp852: "Central Europe",
  ibm866: "Russian",
  shift_jis: "Japanese",
  gbk: "Simplified Chinese",
  big5: "Traditional Chinese",
  "euc-kr": "Korean",
};

const view = async (file, start, end) => new DataView(await file.slice(start, end).arrayBuffer());
const long = (data, at) => Number(data.getBigUint64(at, true));

/** Resolves to its files, as items. */
export async function unzip(item) {
  try {
    const members = await reading(item, listMembers);
    const unclear = members.find(({ name }) => decode(name, "utf-8") === null);
    const encoding = unclear && (await askEncoding(item.path, unclear.name));
    const items = members.map(({ name, size, open }) => {
      const path = decode(name, "utf-8") ?? decode(name, encoding);
      if (path === null) throw new Error("Its names are not all written that way.");
      return { path: path.replaceAll("\\", "/"), size, open };
    });
    return items.filter(({ path }) => !path.endsWith("/"));
  } catch (error) {
    throw new Error(
      `${item.path}: ${error instanceof RangeError ? "The zip is damaged or incomplete." : error.message}`,
    );
  }
}

async function listMembers(file) {
  const tail = await view(file, -(2 ** 16 + 42));
  let end = tail.byteLength - 22;
  while (tail.getUint32(end, true) !== END) end--;
  let [count, length, start] = [
    tail.getUint16(end + 10, true),
    tail.getUint32(end + 12, true),
    tail.getUint32(end + 16, true),
  ];
  if (end >= 20 && tail.getUint32(end - 20, true) === END_64) {
    const record = await view(file, long(tail, end - 12), long(tail, end - 12) + 56);
    [count, length, start] = [32, 40, 48].map((at) => long(record, at));
  }
  if (count > MOST_MEMBERS) throw new Error(`It holds more than ${MOST_MEMBERS.toLocaleString("en")} files.`);
  const directory = await view(file, start, start + length);
  const members = [];
  for (let at = 0; at < length; at = members.at(-1).next) members.push(member(file, directory, at));
  return members;
}

function member(file, data, at) {
  const [short, word] = [(offset) => data.getUint16(at + offset, true), (offset) => data.getUint32(at + offset, true)];
  const bytes = (offset, length) => new Uint8Array(data.buffer, at + offset, length);
  if (word(0) !== MEMBER) throw new RangeError();
  if (short(8) & 1) throw new Error("The zip has a password. Unpack it, and drop the folder.");
  if (![0, 8].includes(short(10)))
    throw new Error("The zip is compressed in a rare way. Unpack it, and drop the folder.");
  let [name, numbers] = [bytes(46, short(28)), [word(24), word(20), word(42)]];
  const extrasEnd = 46 + short(28) + short(30);
  for (let extra = 46 + short(28); extra + 4 <= extrasEnd; extra += 4 + short(extra + 2)) {
    let next = at + extra - 4;
    if (short(extra) === SIZES_64)
      numbers = numbers.map((number) => (number === 2 ** 32 - 1 ? long(data, (next += 8)) : number));
    if (short(extra) === UNICODE_NAME) name = bytes(extra + 9, short(extra + 2) - 5);
  }
  const [size, packed, header] = numbers;
  const [isDeflated, checksum] = [short(10) === 8, word(16)];
  return {
    name,
    size,
    next: at + extrasEnd + short(32),
    open: () => unpack(file, header, packed, size, isDeflated, checksum),
  };
}

/** As gzip, whose trailer makes the browser check the zip's own checksum and size. */
async function unpack(file, header, packed, size, isDeflated, checksum) {
  const local = await view(file, header, header + 30);
  const start = header + 30 + local.getUint16(26, true) + local.getUint16(28, true);
  const stored = file.slice(start, start + packed);
  if (!isDeflated) return stored;
  const gzip = new Blob([Uint8Array.of(0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0), stored, Uint32Array.of(checksum, size)]);
  const reader = gzip.stream().pipeThrough(new DecompressionStream("gzip")).getReader();
  const chunks = [];
  try {
    for (let chunk, room = size; (chunk = (await reader.read()).value); chunks.push(chunk)) {
      if ((room -= chunk.length) < 0) throw new RangeError();
    }
  } catch {
    throw new Error("This file in the zip is damaged.");
  }
  return new Blob(chunks);
}

function decode(bytes, encoding) {
  if (encoding in CODE_PAGES) return Array.from(bytes, (byte) => CODE_PAGES[encoding][byte]).join("");
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return null;
  }
}

async function askEncoding(path, name) {
  const readings = Object.entries(ENCODINGS).filter(([encoding]) => decode(name, encoding) !== null);
  const choices = readings.map(([encoding, where]) => [encoding, `${decode(name, encoding)} (${where})`]);
  const chosen = await choose(
    `Which name in ${path} reads right?`,
    "The zip doesn't say how its names are written.",
    choices,
  );
  if (!chosen) throw new Error("It was left out, as its names can't be read.");
  return chosen;
}
