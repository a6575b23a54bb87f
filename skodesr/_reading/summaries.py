"""Rows that summarise others: totals, means and their kin. A word raises the suspicion, and arithmetic settles it."""

import re
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.labels import name_key
from skodesr._reading.messages import lines_text, warn

_SUM = r"(grand |sub-? ?)?totals?|sum|summe|gesamt|somme|suma"
_MEAN = r"mean|mittelwert|moyenne|promedio"
_CENTRE = rf"{_SUM}|{_MEAN}|averages?|avg|median"
_REMARK = r"\.?( ?\(.*\)| ?±.*| ?%)?:?"


def _sd(x: Array, ddof: int = 1) -> Array:
    return np.asarray(np.nanstd(x, axis=0, ddof=ddof))


def _count(x: Array) -> Array:
    return np.asarray(np.isfinite(x).sum(axis=0))


# For each word, what it may stand for. Those that are common in other labels must fill the cell.
_STATISTICS: dict[str, Callable[[Array], list[Array]]] = {
    rf".*\b({_SUM})\b.*": lambda x: [np.nansum(x, 0)],
    rf".*\b({_MEAN}|averages?|avg)\b.*": lambda x: [np.nanmean(x, 0)],
    r".*\bmedian\b.*": lambda x: [np.nanmedian(x, 0)],
    rf"s\.?d|.*\b(st(d|andard)?\.? ?dev(iation)?|std|sd)\b{_REMARK}": lambda x: [_sd(x), _sd(x, 0)],
    r"s\.?e\.?m?|st(d|andard)\.? ?err(or)?": lambda x: [_sd(x) / np.sqrt(_count(x))],
    r"%? ?(cv|rsd)": lambda x: [scale * _sd(x) / np.nanmean(x, 0) for scale in (1, 100)],
    r"var(iance)?": lambda x: [_sd(x) ** 2, _sd(x, 0) ** 2],
    r"min(imum)?": lambda x: [np.nanmin(x, 0)],
    r"max(imum)?": lambda x: [np.nanmax(x, 0)],
    r"n|count": lambda x: [_count(x)],
}
_WORDS = {re.compile(rf"({word}){_REMARK}"): statistic for word, statistic in _STATISTICS.items()}
_ANY_WORD = re.compile("|".join(word.pattern for word in _WORDS))
_CHECKED_ROWS, _KEY_COLUMNS = 20, 8  # of each word; and columns whose value may say which rows are summarised


def leading_summary(labels: Sequence[str]) -> int:
    """Where a table's last rows, with these `labels`, begin with a total or a mean and go on with its kin."""
    first = len(labels)
    for k in reversed(range(len(labels))):
        if not _ANY_WORD.fullmatch(key := name_key(labels[k])) or labels.count(labels[k]) > 1:
            break
        if re.fullmatch(f"({_CENTRE}){_REMARK}", key):
            first = k
    return first


def without_summaries(frame: pd.DataFrame, exempt: Collection[Hashable]) -> pd.DataFrame:
    """`frame` is indexed by line. The labels in the `exempt` columns are those of data, whatever they say."""
    suspects = [
        suspect
        for name, column in frame.items()
        if column.dtype.kind in "OUT" and name not in exempt
        for suspect in _suspects(column)
    ]
    if not suspects:
        return frame
    numbers = np.column_stack([_numbers(column) for _, column in frame.items()])
    suspected = np.any([rows for rows, _, _ in suspects], axis=0)
    dropped = np.zeros(len(frame), bool)
    for rows, statistic, name in suspects:
        places = np.flatnonzero(rows)[:_CHECKED_ROWS]
        label = str(frame[name].iloc[places[0]]).strip()
        summing = [_summarises(frame, numbers, suspected, place, statistic) for place in places]
        if np.mean(summing) > 0.5:
            dropped |= rows
            warn(f"{lines_text(frame.index[rows].tolist(), label)} left out, as a summary of other rows.")
        elif re.fullmatch(f"({_SUM}|{_MEAN}){_REMARK}", name_key(label)) and not _is_category(
            frame[name], rows
        ):
            raise ValueError(
                f"line {frame.index[places[0]]}: {label!r} may mark a summary of other rows, but its numbers are "
                f"not theirs. Delete such rows, or choose the values of {name!r} to keep with where=."
            )
    return frame[~dropped] if dropped.any() else frame


def _suspects(column: pd.Series) -> Iterator[tuple[Array, Callable[[Array], list[Array]], Hashable]]:
    """For each word in the column: its rows, its statistic, and the column's name."""
    cells = column.to_numpy(object)
    if len(cells) > 3 and _is_blank(cells[-1]) and not any(map(_is_blank, cells[-200:-1])):
        last = np.arange(len(cells)) == len(cells) - 1  # a last row may do without a word
        yield last, lambda x: [np.nansum(x, 0), np.nanmean(x, 0)], column.name
    texts = {cell for cell in set(cells.tolist()) if isinstance(cell, str)}
    if not re.search("[a-su-zA-SU-Z]", "".join(texts)):  # a quick way past dates, which may have a T
        return
    labels = [text for text in texts if _ANY_WORD.fullmatch(name_key(text))]
    for word, statistic in _WORDS.items():
        if own := [label for label in labels if word.fullmatch(name_key(label))]:
            yield column.isin(own).to_numpy(), statistic, column.name


def _is_blank(cell: object) -> bool:
    return not cell.strip() if isinstance(cell, str) else bool(pd.isna(cell))


def _numbers(column: pd.Series) -> Array:
    if column.dtype.kind in "iuf":
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    numbers = pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")
    return np.asarray(numbers.to_numpy(float, na_value=np.nan))


def _is_category(column: pd.Series, rows: Array) -> bool:
    """Whether these `rows` are about as many as those of any other label, as with "total" beside "free"."""
    return bool(1 < column[~rows].value_counts().median() <= 1.25 * rows.sum())


def _summarises(
    frame: pd.DataFrame,
    numbers: Array,
    suspected: Array,
    place: int,
    statistic: Callable[[Array], list[Array]],
) -> bool:
    """Whether a row holds that statistic of its block, of all rows, or of those that share one of its cells."""
    own, shown = numbers[place], np.isfinite(numbers[place])
    rows = np.arange(len(frame))
    last = rows[:place][~suspected[:place]].max(initial=0)
    block = (rows > rows[:last][suspected[:last]].max(initial=-1)) & (rows < place)
    keyed = [
        frame.iloc[:, k].eq(frame.iat[place, k]).to_numpy(bool, na_value=False)
        for k in range(min(frame.shape[1], _KEY_COLUMNS))
    ]
    decimals = np.array([len(np.format_float_positional(value).partition(".")[2]) for value in own])
    tolerance = np.maximum(0.501 * 10.0**-decimals, 1e-3 * np.abs(own))
    if shown.sum() == 1:  # a lone small number agrees with much by chance
        tolerance = np.minimum(tolerance, 0.05 * np.abs(own))
    for chosen in (block, rows >= 0, *keyed):
        if len(values := numbers[chosen & ~suspected]) < 2:
            continue
        with (
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):  # of columns without numbers
            results = statistic(values)
        shared = (values == own).all(axis=0)
        for result in results:
            agrees = np.abs(result - own) <= tolerance
            if (agrees | shared)[shown].all() and (agrees & ~shared).any():
                return True
    return False
