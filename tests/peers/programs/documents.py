"""What programs/library.py serves."""

DOCUMENTS = {
    "launch-notes": "The launch is on 14 March.",
    "ledger-2026": "".join(f'{n:03} paid "{n * 37 % 1000}" → account {n * n:x}\n' for n in range(200)),
    "minutes-of-may": "".join(f"Item {n} was put off until meeting {n + 7}.\n" for n in range(120)),
} | {f"receipt-{n:02}": f"Receipt number {n}." for n in range(12)}
