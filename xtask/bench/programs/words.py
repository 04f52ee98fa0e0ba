"""Makes records, and takes them through dictionaries, regular expressions, JSON and a sort."""

import json
import random
import re
from collections import Counter

generator = random.Random(1)
counts: Counter[str] = Counter()
for _ in range(30):
    words = ["".join(generator.choices("abcdefgh", k=5)) for _ in range(10_000)]
    records = [{"word": word, "parts": re.findall("[a-d]+", word)} for word in words]
    for record in sorted(json.loads(json.dumps(records)), key=lambda it: it["word"]):
        counts.update(record["parts"])
print(counts.most_common(3))
