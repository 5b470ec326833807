"""Tables of numbers in text files, as people and spreadsheets save them."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from ndtc.support.archives import MAX_ARRAY_BYTES, check_size
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.progress import progress

MAX_TEXT_BYTES = 1 << 30
MAX_LINE_CHARACTERS = 1 << 22
SAMPLE_LINES = 60
CHUNK_LINES = 2000
SEPARATORS = ("\t", ";", ",", "|", None)  # None is any run of spaces
WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "na", "n/a", "#n/a", "null", "none"), np.nan)
# 1,234 is a thousand to some and just over one to others.
EITHER_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# A row can also start with a spreadsheet's error, such as #N/A or #DIV/0!.
COMMENT = re.compile(r"(?!#N/A|#[A-Z/0]+[!?]|##+[,;\t])[#%]+")

Line = tuple[int, str]


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...] | None
    values: np.ndarray  # float64, rows by columns; NaN where a cell is empty
    lines: np.ndarray  # the line of the file that each row came from
    units: dict[str, str]  # by column name, from a row of units under the header

    def with_unit(self, column: int) -> str:
        label = (self.header or ())[column]
        return f"{label} ({self.units[label]})" if self.units.get(label) else label


def read_table(path: PathLike, may_hold_text: Callable[[str], bool] = lambda name: False) -> Table:
    """Columns of words are left out. Other text is an error, unless its column's name `may_hold_text`."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise NdtcError(f"cannot read {path}: it is not an ordinary file")
        size = Path(path).stat().st_size
        check_size(str(path), size, MAX_TEXT_BYTES)
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            lines = _lines(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), str(path))
            return _Parser(str(path), may_hold_text).parse(lines, size)
    except OSError as error:
        raise NdtcError(f"cannot read {path}: {error.strerror}") from error
    except csv.Error as error:
        raise NdtcError(f"{path} is not a table of numbers ({error})") from error


def _lines(texts: Iterable[str], name: str) -> Iterator[Line]:
    for number, text in enumerate(texts, 1):
        if "\0" in text or len(text) >= MAX_LINE_CHARACTERS:
            raise NdtcError(f"{name} is not a table in UTF-8 text (line {number}); save it as CSV UTF-8")
        if text.strip(' \t\n,;|"\x1a\xa0'):
            yield number, text.rstrip("\n")


def _split(text: str, separator: str | None) -> list[str]:
    if separator is None and '"' not in text:
        return text.split()
    cells = next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return WORDS.get(cell.casefold())


def _numeric(cells: list[str]) -> int:
    return sum(bool(cell) and _number(cell) is not None for cell in cells)


def _numbers_its_columns(cells: list[str]) -> bool:
    """A header such as `time,1,2,5` or `0,1,2,3,4,5`: whole numbers that only rise."""
    numbers = [cell for cell in cells if cell and _number(cell) is not None]
    if not all(cell.isdecimal() and len(cell) < 10 for cell in numbers):
        return False
    labelled = not cells[0] or _number(cells[0]) is None
    return len(numbers) >= (2 if labelled else 6) and all(int(a) < int(b) for a, b in pairwise(numbers))


class _Parser:
    def __init__(self, name: str, may_hold_text: Callable[[str], bool]) -> None:
        self.name, self.may_hold_text = name, may_hold_text
        self.header: list[str] | None = None
        self.units: dict[str, str] = {}
        self.separator: str | None = ","
        self.width = 0
        self.footer: Line | None = None
        self.words: dict[int, str] = {}  # for each column with words, what to say if it has numbers too
        self.marks: dict[str, tuple[int, str]] = {}  # the first cell with each kind of decimal mark

    def parse(self, lines: Iterator[Line], size: int) -> Table:
        sample = list(islice(lines, SAMPLE_LINES))
        body = chain(sample[self._read_preamble(sample) :], lines)
        blocks, numbers, held = [], [], 0
        with progress(f"Reading {self.name}", size) as advance:
            while chunk := list(islice(body, CHUNK_LINES)):
                kept, block = self._quickly(chunk) or self._carefully(chunk)
                blocks.append(block)
                numbers.append(np.array(kept, np.int64))
                held += block.nbytes
                check_size(f"{self.name}: its values", held, MAX_ARRAY_BYTES)
                advance(sum(len(text) for _, text in chunk))
        self._check_decimal_marks()
        values = np.concatenate(blocks)
        if not len(values):
            raise NdtcError(f"{self.name} has no rows of numbers")
        names = self.header or [""] * self.width
        filled = ~np.isnan(values).all(axis=0)
        used = filled | np.array([bool(name) for name in names])
        for column, complaint in self.words.items():
            if filled[column]:
                raise NdtcError(complaint)
            used[column] = False
        header = self.header and tuple(name for name, keep in zip(names, used, strict=True) if keep)
        kept_values = values if used.all() else values[:, used]
        return Table(header or None, kept_values, np.concatenate(numbers), self.units)

    def _read_preamble(self, sample: list[Line]) -> int:
        """Find the separator and the header, and give the index of the first row of data."""
        probe = sample[len(sample) // 2 :][:12]
        splits = {separator: [_split(text, separator) for _, text in probe] for separator in SEPARATORS}
        # Commas inside a semicolon or tab table are decimal marks, so those go first.
        usual = {
            each: sorted(map(_numeric, rows))[len(rows) // 2] if rows else 0 for each, rows in splits.items()
        }
        self.separator = next(
            (each for each in SEPARATORS[:2] if usual[each] > 1), max(usual, key=usual.__getitem__)
        )
        numeric = usual[self.separator]
        if not numeric:
            raise NdtcError(f"{self.name} has no rows of numbers")
        self.width = Counter(map(len, splits[self.separator])).most_common(1)[0][0]
        for index, (_, text) in enumerate(sample):
            comment = COMMENT.match(text)
            cells = _split(text[comment.end() :] if comment else text, self.separator)
            named = [cell for cell in cells if cell]
            is_header = self.header is None and index + 1 < len(sample) and _numbers_its_columns(cells)
            is_data = _numeric(cells) == len(named) or _numeric(cells) > max(numeric / 2, 1)
            # With two columns, a first row that has one bad cell is no second header.
            under_header = self.header is not None and len(self.header) == len(cells) == self.width == 2
            is_data |= under_header and _numeric(cells) == 1 and not _numeric(self.header or [])
            if is_data and not is_header and not comment:
                return index
            if self.header is not None and self._is_units(named):
                self.units = dict(zip(self.header, cells, strict=False)) | self.units
            elif len(set(named)) > max(numeric / 2, min(numeric - 1, 1)):  # a title fills few cells
                self.header = cells
        raise NdtcError(f"{self.name} has no rows of numbers")

    def _is_units(self, cells: list[str]) -> bool:
        """A row of units repeats itself, or has one of time."""
        repeats = len(set(cells)) < len({cell for cell in self.header or () if cell})
        return repeats or any(re.fullmatch(r"\W?([muµ]s|sec|seconds)\W?", cell) for cell in cells)

    def _quickly(self, chunk: list[Line]) -> tuple[list[int], np.ndarray] | None:
        numbers, texts = map(list, zip(*chunk, strict=True))
        try:
            with warnings.catch_warnings(action="ignore"):
                block = np.loadtxt(texts, delimiter=self.separator, quotechar='"', comments=None, ndmin=2)
        except ValueError:
            return None
        if self.footer or self.marks or block.shape != (len(chunk), len(self.header or range(self.width))):
            return None
        self.width = block.shape[1]
        return numbers, block

    def _carefully(self, chunk: list[Line]) -> tuple[list[int], np.ndarray]:
        if self.header is not None:
            self.header += [""] * (self.width - len(self.header))
        self.width = len(self.header or range(self.width))
        needed = len(np.trim_zeros(np.array([bool(name) for name in self.header or ()]), "b"))
        numbers, rows = [], []
        for number, text in chunk:
            cells = _split(text, self.separator)
            if COMMENT.match(text) or cells == (self.header or [])[: len(cells)]:
                continue
            if not any(cell and _number(cell) is not None for cell in cells):
                self.footer = self.footer or (number, text)
                continue
            if self.footer:
                raise NdtcError(
                    f"{self.name}, line {self.footer[0]}: expected numbers, found {self.footer[1][:40]!r}"
                )
            if len(cells) < needed or any(cells[self.width :]):
                raise NdtcError(
                    f"{self.name}, line {number}: it has {len(cells)} cells, not {needed or self.width}"
                )
            cells = (cells + [""] * self.width)[: self.width]
            numbers.append(number)
            rows.append([self._value(cell, number, column) for column, cell in enumerate(cells)])
        return numbers, np.array(rows, np.float64).reshape(-1, self.width)

    def _value(self, cell: str, line: int, column: int) -> float:
        if cell.isdecimal():
            return float(cell)
        value = _number(cell)
        if value is None:
            if self.header and self.may_hold_text(self.header[column]):
                return np.nan
            complaint = f"{self.name}, line {line}, column {column + 1}: {cell[:40]!r} is not a number"
            if not (self.header and cell[0].isalpha()):
                raise NdtcError(complaint)
            self.words.setdefault(column, complaint)
            return np.nan
        if "," in cell or "." in cell:
            mark = "point" if "." in cell else "either" if EITHER_COMMA.fullmatch(cell) else "comma"
            self.marks.setdefault(mark, (line, cell))
        return value

    def _check_decimal_marks(self) -> None:
        comma = self.marks.get("comma")
        doubtful = self.marks.get("point") if comma else self.marks.get("either")
        if doubtful:
            raise NdtcError(
                f"{self.name}, line {doubtful[0]}: {doubtful[1]!r} could be a decimal or have a thousands "
                "separator; write numbers with a decimal point only"
            )
