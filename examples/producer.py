"""Send one click: python producer.py HOST:PORT USER ITEM"""

import json
import sys

from kafka import KafkaProducer

broker, user, item = sys.argv[1:]
producer = KafkaProducer(bootstrap_servers=broker)
producer.send("clicks", key=user.encode(), value=json.dumps({"user_id": user, "item_id": item}).encode()).get()
producer.close()
