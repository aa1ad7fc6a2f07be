"""Query an index of four articles."""

from related_articles import RelatedArticles

articles = RelatedArticles({"Bread": [1, 0], "Bicycles": [0, 1], "Cake": [0.9, 0.1], "Picnics": [0.5, 0.5]})
related = articles.find_related(["Bread"], k=2)
assert related == ["Cake", "Picnics"], related
print(related)
