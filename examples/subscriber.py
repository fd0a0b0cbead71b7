"""Print each user's lists as they come: python subscriber.py HOST:PORT"""

import json
import sys

from kafka import KafkaConsumer

# The worker creates the topic, compacted; a broker left to create it would not compact it.
options = {"auto_offset_reset": "earliest", "allow_auto_create_topics": False}
for record in KafkaConsumer("recalls", bootstrap_servers=sys.argv[1], **options):
    if record.value:  # no value means that the user has expired or asked to be forgotten
        recall = json.loads(record.value)
        print(recall["user_id"], recall["item_ids"][:5], flush=True)
