"""An end-to-end pipeline for a shop, from raw daily logs to served recommendations.

    python examples/shop.py LOG_DIRECTORY OUTPUT_DIRECTORY

The logs are the Online Retail data set of Chen, Sain and Guo (UCI), with one CSV file per day.
"""

import sys
from pathlib import Path
from typing import Any

import recfast as rf


def run_workflow(log_directory: Path, output_directory: Path) -> dict[str, Any]:
    """Run the pipeline on the CSV files in `log_directory`, and return the result of each step."""
    *past_logs, latest_log = sorted(log_directory.glob("*.csv"))
    sales = rf.read_interactions(past_logs)  # detects the columns, drops rows without a customer, and keeps returns
    products = rf.read_item_features(past_logs, text="Description", title="Description", repeated="commonest")
    products = products.with_groups(family=lambda code: code[:5])  # 85099B and 85099C differ only in colour
    train, test = rf.split.by_time(sales, test_fraction=0.2)

    model = rf.Hybrid([rf.GraphFilter(), rf.BuyAgain(), rf.ContentBased(products)], [1, 1, 0.2], half_life="60d")
    report = rf.evaluate(model.fit(train), test, k=10)
    model.fit(sales)

    in_stock = [code for code in products.ids if code[0].isdigit()]  # not postage, fees or discounts
    constraints: dict[str, Any] = {"allow": in_stock, "max_per": {"family": 1}}
    basket = ["22423", "22699"]
    basket_recommendations = model.recommend_for(basket, k=5, **constraints)

    model.add_items({"StockCode": ["99999"], "Description": ["ROSES REGENCY CAKE PLATE"], "family": ["99999"]})
    similar_to_new_item = model.similar_items("99999", k=5, **constraints)["99999"]

    model.recommend(k=10, **constraints).save(output_directory / "lists.csv")
    model.save(output_directory / "shop.recfast")
    served = rf.load(output_directory / "shop.recfast").update(rf.read_interactions(latest_log, item_type=str))
    return {
        "sales": sales,
        "report": report,
        "goes with the basket": products.titles_of(basket_recommendations),
        "like the unsold product": products.titles_of(similar_to_new_item),
        "new customers today": len(served.users) - len(model.users),
    }


if __name__ == "__main__":
    for step, result in run_workflow(*map(Path, sys.argv[1:3])).items():
        print(f"{step}:\n{result}\n")
