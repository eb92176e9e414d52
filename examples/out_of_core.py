"""Fit a Parquet data set that is never in memory at once: with Dask, then as a plain stream.

Needs `dask[dataframe]`. Each progress bar is one pass over the files.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.diagnostics import ProgressBar

import normeq_xp as nq

FEATURES = [f"x{i}" for i in range(20)]
TRUE_COEF = np.linspace(-1, 1, len(FEATURES))


def write_files(folder, files, rows):
    rng = np.random.default_rng(0)
    for number in range(files):
        X = rng.normal(1000, 1, (rows, len(FEATURES)))
        frame = pd.DataFrame(X, columns=FEATURES).assign(y=X @ TRUE_COEF + rng.normal(size=rows))
        frame.to_parquet(folder / f"part-{number:04}.parquet", index=False)


def fit_with_dask(folder):
    """Two passes at most, and the full accuracy of `ols`."""
    table = dd.read_parquet(folder)[[*FEATURES, "y"]].to_dask_array()
    with ProgressBar():
        return nq.ols(table[:, :-1], table[:, -1])


def fit_as_stream(folder):
    """One pass, one file at a time."""
    frames = map(pd.read_parquet, sorted(folder.iterdir()))
    return sum(nq.Moments.of(frame[FEATURES], frame["y"]) for frame in frames).ols()


def main(files=20, rows=100_000):
    with TemporaryDirectory() as name:
        folder = Path(name)
        print(f"Writing {files} files of {rows:,} rows")
        write_files(folder, files, rows)
        fits = {"Dask": fit_with_dask(folder), "Moments": fit_as_stream(folder)}
    for label, fit in fits.items():
        miss = abs(fit.coef - TRUE_COEF).max()
        print(f"{label:<8} rounding error under {fit.error:.0e}, {miss:.4f} from the true slopes")
    return fits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--rows", type=int, default=100_000, help="in each file")
    main(**vars(parser.parse_args()))
