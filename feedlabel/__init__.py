"""Label a live feed of tweets and articles with a fine-tuned transformer, over Kafka and Redis."""
