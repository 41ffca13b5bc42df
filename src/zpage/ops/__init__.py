"""The operations on collections: generators that yield effects, each written once for both drivers."""
