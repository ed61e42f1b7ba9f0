// The formats of strings, as patterns. Each admits only valid strings, though not every odd one.

const LEAP_YEAR = String.raw`\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00`;
const MONTH_AND_DAY = String.raw`(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31`;
const DATE = String.raw`(?!0000)(\d{4}-(${MONTH_AND_DAY})|(${LEAP_YEAR})-02-29)`;
const CLOCK = String.raw`([01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${CLOCK}:[0-5]\d(\.\d{1,9})?(Z|[+-]${CLOCK})`;
const amounts = (units: string) => units.replace(/./g, String.raw`(\d{1,5}$&)?`);

const LABEL = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
/** A last label of digits would be read as part of an address. */
const HOST = String.raw`(${LABEL}\.)*[a-zA-Z][a-zA-Z0-9]*`;
const OCTET = String.raw`(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const IPV4 = String.raw`${OCTET}(\.${OCTET}){3}`;
const GROUP = "[0-9a-fA-F]{1,4}";
const groups = (most: number) => (most > 0 ? `(${GROUP}(:${GROUP}){0,${most - 1}})?` : "");
const SHORT_IPV6 = Array.from(
  { length: 8 },
  (_, before) => `${groups(before)}::${groups(7 - before)}`,
);
const EMAIL = String.raw`[\w+'-]+(\.[\w+'-]+)*@(${LABEL}\.)+[a-zA-Z]{2,}`;

const PATH_CHARACTER = String.raw`([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2})`;
const QUERY = `(${PATH_CHARACTER}|[/?])*`;
const ENDING = String.raw`(\?${QUERY})?(#${QUERY})?`;
const PORT = String.raw`([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d)`;
const PATH = `(/${PATH_CHARACTER}*)*`;
const URL = String.raw`[a-z][a-z0-9+]*://(${HOST}|${IPV4})(:${PORT})?${PATH}`;
const URI = `(${URL}|file://(/${PATH_CHARACTER}+)+|(mailto|urn|tel|data):${PATH_CHARACTER}+${PATH})${ENDING}`;
const URI_REFERENCE = String.raw`${URI}|(?!//)[\w.~-]*${PATH}${ENDING}`;
const POINTER = "(/([^~/]|~[01])*)*";

const hex = (count: number) => `[0-9a-fA-F]{${count}}`;
const uuid = (version: string, variant = "[89abAB]") =>
  `${hex(8)}-${hex(4)}-${version}${hex(3)}-${variant}${hex(3)}-${hex(12)}`;

/** Any other format is an annotation, as the standard has it. "uuid4" and its kin are pydantic's. */
export const FORMATS: ReadonlyMap<string, string> = new Map(
  Object.entries({
    date: DATE,
    time: TIME,
    "date-time": `${DATE}T${TIME}`,
    duration: String.raw`P(\d{1,5}W|(?=.)${amounts("YMD")}(T(?=.)${amounts("HMS")})?)`,
    email: EMAIL,
    "idn-email": EMAIL,
    hostname: `(?!.{64})${HOST}`,
    "idn-hostname": `(?!.{64})${HOST}`,
    ipv4: IPV4,
    ipv6: [`${GROUP}(:${GROUP}){7}`, ...SHORT_IPV6].join("|"),
    uri: URI,
    iri: URI,
    "uri-reference": URI_REFERENCE,
    "iri-reference": URI_REFERENCE,
    "uri-template": String.raw`([\w.~:/?#@!$&*+,;=-]|\{[+#./;?&]?\w+(,\w+)*\})*`,
    "json-pointer": POINTER,
    "relative-json-pointer": String.raw`(0|[1-9]\d*)(#|${POINTER})`,
    uuid: uuid(hex(1), hex(1)),
    ...Object.fromEntries([1, 3, 4, 5, 6, 7, 8].map((n) => [`uuid${n}`, uuid(String(n))])),
  }).map(([name, pattern]) => [name, `^(${pattern})$`]),
);
