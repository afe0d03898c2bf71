// For test_keys.py: reads pairs of a template and its argument, and writes their keys.

import { json } from "node:stream/consumers";
import { keyTemplate } from "../dist/keys.js";

const cases = await json(process.stdin);
console.log(JSON.stringify(cases.map(([template, fields]) => keyTemplate(template)([fields]))));
