"""The intended differences from Triton. docs/conformance.md gives the reason for each id."""

# A pattern matches a whole line of compare.py's report: "CASE | FIELD | TRITON'S VALUE | OURS".
# Its columns are regular expressions. Every pattern must match some line.
KNOWN: list[tuple[str, str, str, str, str]] = []
