"""A profile for the terminal."""

from ndtc.profile import phrases
from ndtc.support.tables import printable, table


def render_text(figures: phrases.Figures) -> str:
    title = f"Decoder {figures['decoder']['digest'][:8]} on {figures['target']}: {figures['steps']:,} steps"
    answers = [[each.question, each.answer, each.reason] for each in phrases.verdicts(figures)]
    if energy := phrases.energy_sentence(figures):
        answers.append(["Energy", "estimate", energy])
    if voltage := phrases.voltage_sentence(figures):
        answers += [["" if at else "Voltage", "", part] for at, part in enumerate(voltage.split("; "))]
    tables = [
        (answers, 3),
        (phrases.cycle_rows(figures), 1),
        (phrases.task_rows(figures), 1),
        (phrases.model_rows(figures), 1),
        (phrases.firmware_rows(figures), 3),
        (phrases.pe_rows(figures), 1),
        ([[remark] for remark in phrases.remarks(figures)], 1),
    ]
    blocks = [table(rows, left) for rows, left in tables if rows]
    return "\n\n".join([printable(f"{title} of {figures['recording']}"), *blocks])
