"""Prompting sets a task by the text alone, and changes no weight.

A "few-shot" prompt first shows some solved examples, and a "zero-shot" one shows none.
"""

from gptkern import GPT2

SHOTS = {"France": "Paris", "Japan": "Tokyo", "Egypt": "Cairo"}
COUNTRIES = ["Italy", "Germany", "Spain", "Russia"]

model = GPT2.from_pretrained()


def ask(country: str) -> str:
    return f"Q: What is the capital of {country}?\nA:"


shots = "".join(f"{ask(country)} {capital}\n" for country, capital in SHOTS.items())
zero_shot = model.generate([ask(country) for country in COUNTRIES], 10, stop="\n")
few_shot = model.generate([shots + ask(country) for country in COUNTRIES], 10, stop="\n")

print(f"The few-shot prompt:\n\n{shots}{ask(COUNTRIES[0])}\n")
print(f"{'country':9}{'few-shot':12}zero-shot")
for country, few, zero in zip(COUNTRIES, few_shot, zero_shot, strict=True):
    print(f"{country:9}{few.strip():12}{zero.strip()}")
