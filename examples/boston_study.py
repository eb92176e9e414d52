"""A whole regression study of the Boston housing data. Needs pandas and matplotlib.

python examples/boston_study.py           # shows the pictures
python examples/boston_study.py docs/img  # saves them in that folder
"""

import sys
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from PIL import Image  # comes with matplotlib

import normeq_xp as nq
from normeq_xp import plot

boston = nq.load_boston()
X, y = pd.DataFrame(boston.X, columns=boston.feature_names), pd.Series(boston.y, name="MEDV")


def panels(name, columns=2, rows=1, height=3.8):
    return plt.subplots(rows, columns, num=name, figsize=(11, height), layout="constrained")[1].flat


def scaled(rows, like):
    return pd.DataFrame(nq.Scaler.of(like).transform(rows), rows.index, rows.columns)


def split(seed):
    """80% of the rows to train on and 20% to test, both scaled by the training rows alone."""
    train = X.sample(frac=0.8, random_state=seed)
    test = X.drop(train.index)
    return (scaled(train, train), y[train.index]), (scaled(test, train), y[test.index])


def rmse(fit, X, y):
    return nq.rmse(y, fit.predict(X))


def scores(fit, train, test):
    errors = {"training RMSE": rmse(fit, *train), "test RMSE": rmse(fit, *test)}
    return errors | {"test R²": fit.score(*test)}


def over_splits(fitter, count):
    splits = map(split, range(count))
    return pd.DataFrame(scores(fitter(*train), train, test) for train, test in splits)


print("1. The data")
print(f"{X.shape[0]} rows, {X.shape[1]} features, {X.join(y).isna().sum().sum()} missing values")
print(f"MEDV is at its cap of 50 in {(y == 50).sum()} rows")
print("Strongest correlations:", X.corrwith(y).sort_values(key=abs)[:-4:-1].round(2).to_dict())
histogram, box, features = panels("data", 3, height=3.2)
histogram.hist(y, bins=30)
histogram.set(xlabel="MEDV, in $1000", ylabel="Tracts")
dots = {"flierprops": {"markersize": 2}}
box.boxplot([y, y[X.CHAS == 0], y[X.CHAS == 1]], tick_labels=["all", "inland", "river"], **dots)
box.set(ylabel="MEDV, in $1000")
features.boxplot(scaled(X, X), tick_labels=X.columns, **dots)
features.tick_params(axis="x", rotation=90)
features.set(ylabel="Standard deviations")

print("\n2. A linear fit")
train, test = split(seed=0)
linear, spread = nq.ols(*train), over_splits(nq.ols, 50)
spread = spread.agg(["mean", "std", "min", "max"]).add_suffix(" of 50", axis=0)
print(pd.concat([pd.DataFrame(scores(linear, train, test), ["first split"]), spread]).round(3))
for order, seed in ("shuffled", 0), ("in file order", None):
    print(f"Five-fold R², {order}:", nq.ridge_cv(X, y, [0], cv=5, seed=seed).fold_r2[:, 0].round(2))

print("\n3. Importance and residuals")
table = nq.summary(X, y, cov="HC3")
print(table)
left, right = panels("importance", height=4.8)
plot.correlation(X.join(y), ax=left)
plot.coefficients(table, ax=right)
first, *others = panels("residuals", rows=2, height=7)
plot.predicted(test[1], linear.predict(test[0]), ax=first).set_title("Test rows")
for draw, ax in zip((plot.residuals, plot.qq, plot.leverage), others, strict=True):
    draw(table, ax=ax).set_title("All rows")

print("\n4. Degree 2: RMSE on all rows")
textbook = {
    "inv": lambda A: np.linalg.inv(A.T @ A) @ A.T @ y,
    "solve": lambda A: np.linalg.solve(A.T @ A, A.T @ y),
    "pinv": lambda A: np.linalg.pinv(A.T @ A) @ A.T @ y,
}
for name, columns in ("scaled", scaled(X, X)), ("raw", X):
    A = np.column_stack([np.ones(len(X)), nq.polynomial_features(columns, 2)])
    print(f"{name:<7} normeq_xp {rmse(nq.ols(columns, y, degree=2), columns, y):.5g}", end="")
    for method, line in textbook.items():
        try:
            print(f"   {method} {nq.rmse(y, A @ line(A)):.5g}", end="")
        except np.linalg.LinAlgError:  # on some processors the rounding leaves an exact zero
            print(f"   {method} raises", end="")
    print()
print("Dependent terms:", nq.summary(X, y, degree=2).dependent)

print("\n5. Overfitting, and two cures")
sizes = [160, 220, 300, 400]
for degree, ax in zip((1, 2), panels("learning"), strict=True):
    plot.learning_curve(X, y, degree=degree, sizes=sizes, ax=ax).set_title(f"Degree {degree}")

searches = {
    "ridge": partial(nq.ridge_cv, alphas=np.logspace(-1, 4, 21), degree=2),
    "lasso": partial(nq.lasso_cv, alphas=np.logspace(-2.5, 0.75, 14), cv=5, seed=0, degree=2),
}
means = {f"degree {d}": over_splits(partial(nq.ols, degree=d), 10).mean() for d in (1, 2)}
for name, search in searches.items():
    chosen, (left, right) = search(*train), panels(name)
    kept = np.count_nonzero(chosen.fit.coef)
    print(f"{name}: alpha {chosen.alpha:.3g} keeps {kept} of {len(chosen.fit.terms)} terms")
    plot.validation_curve(chosen, ax=left)
    plot.coefficient_path(chosen, ax=right)
    means[f"degree 2, {name}"] = over_splits(lambda *rows, s=search: s(*rows).fit, 10).mean()
print(pd.DataFrame(means).T.rename_axis(columns="mean of 10 splits").round(3))

print("\n6. Gradient descent")
descent = nq.gradient_descent(*train)
gap = abs(descent.coef - linear.coef).max()
print(f"{descent.n_iter} steps come within {gap:.0e} of the direct fit")

if len(sys.argv) == 1:
    plt.show()
else:
    for name in plt.get_figlabels():
        plt.figure(name).savefig(png := BytesIO(), dpi=80)
        # With a palette, the file is a third of the size.
        small = Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        small.save(Path(sys.argv[1]) / f"study-{name}.png", optimize=True)
