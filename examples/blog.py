"""A blog's storage: articles with slugs, tags and a visit counter, and their comments.

Run it on an empty database, or on a new folder for the embedded server:

    python examples/blog.py ./blog-data
"""

import sys
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel

import zpage


class Article(BaseModel):
    id: int | None = None
    slug: Annotated[str, zpage.Unique]
    title: Annotated[str, zpage.Search(weight=3)]
    tags: Annotated[list[str], zpage.Tag, zpage.Search] = []
    visits: Annotated[int, zpage.Sort] = 0
    published: Annotated[datetime, zpage.Sort]


class Comment(BaseModel):
    id: int | None = None
    article: Annotated[int, zpage.Tag]
    text: str


class Blog:
    def __init__(self, db):
        self.articles = db.collection("article", Article, order_by="-published")
        self.comments = db.collection("comment", Comment)

    def publish(self, slug, title, tags, published):
        """The new article, with its id. A slug that is taken raises ``zpage.Conflict``."""
        return self.articles.add(Article(slug=slug, title=title, tags=tags, published=published))

    def visit(self, slug):
        """The article, or None. Counting the visit also moves it in the ranking."""
        article = self.articles.where(slug=slug).first()
        if article:
            article.visits = self.articles.increment(article.id, "visits")
        return article

    def tagged(self, all_of=(), any_of=(), none_of=(), page=1):
        query = self.articles.where().exclude(tags__in=none_of)
        if all_of:
            query = query.where(tags__all=all_of)
        if any_of:
            query = query.where(tags__in=any_of)
        return query.page(page)

    def search(self, text, page=1):
        """Best match first. A word counts for more in the title than in the tags."""
        return self.articles.search(text).page(page)

    def published_between(self, start, end, page=1):
        return self.articles.where(published__gte=start, published__lt=end).page(page)

    def ranking(self):
        return self.articles.where().order_by("-visits")

    def comment(self, article, text):
        return self.comments.add(Comment(article=article.id, text=text))

    def comments_on(self, article, page=1, size=10):
        """Newest first, since ids rise."""
        return self.comments.where(article=article.id).order_by("-id").page(page, size)

    def remove(self, article):
        self.comments.where(article=article.id).delete()
        self.articles.delete(article.id)


def day(month, number):
    return datetime(2026, month, number, tzinfo=UTC)


def show(label, page):
    print(f"{label}: {', '.join(article.slug for article in page.items)}")


def main(target):
    with zpage.connect(target) as db:
        blog = Blog(db)
        if blog.articles.where().count():
            sys.exit("There are articles here already. Name an empty database or a new folder.")

        paging = blog.publish("paging", "Paging in Redis", ["redis", "python"], day(1, 5))
        lua = blog.publish("lua", "Scripts in Lua", ["redis", "lua"], day(2, 10))
        typing = blog.publish("typing", "Types in Python", ["python"], day(3, 15))
        print("Ids:", paging.id, lua.id, typing.id)
        try:
            blog.publish("lua", "Lua again", [], day(4, 1))
        except zpage.Conflict:
            print("The slug lua is taken")

        show("Tagged redis and python", blog.tagged(all_of=["redis", "python"]))
        show("Tagged lua or python", blog.tagged(any_of=["lua", "python"]))
        show("Tagged python but not redis", blog.tagged(all_of=["python"], none_of=["redis"]))
        show("From January and February", blog.published_between(day(1, 1), day(3, 1)))
        show("Search for pyhton", blog.search("pyhton"))
        found = blog.search("script")
        print("Search for script:", zpage.snippet(found.items[0].title, found.highlights[0]["title"]))

        for slug in ["lua", "paging", "lua", "lua", "paging", "typing"]:
            blog.visit(slug)
        show("Most visited", blog.ranking().page())
        print("Rank of paging:", blog.ranking().rank(paging.id))

        for number in range(1, 24):
            blog.comment(paging, f"#{number}")
        last = blog.comments_on(paging, page=3)
        print(f"Comments, page 3 of {last.pages}:", *(comment.text for comment in last.items))

        blog.remove(paging)
        show("After removing paging", blog.tagged())
        print("Comments left:", blog.comments.where().count())


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
