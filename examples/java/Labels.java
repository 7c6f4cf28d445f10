// Reads results with the stock clients: one id's from Redis, or with no argument all of them from Kafka.

import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;
import redis.clients.jedis.Jedis;

public class Labels {
    static final Map<String, String> ENV = System.getenv();
    static final String PREFIX = ENV.getOrDefault("FEEDLABEL_PREFIX", "feedlabel");

    public static void main(String[] ids) {
        if (ids.length > 0) lookUp(ids[0]);
        else follow();
    }

    static void lookUp(String id) {
        try (var redis = new Jedis(URI.create(ENV.getOrDefault("FEEDLABEL_REDIS", "redis://localhost:6379")))) {
            System.out.println(redis.get(PREFIX + ":result:" + id)); // null if Redis has none
        }
    }

    static void follow() {
        Map<String, Object> options = Map.of(
                "bootstrap.servers", ENV.getOrDefault("FEEDLABEL_KAFKA", "localhost:9092"),
                "group.id", PREFIX + ".java-example",
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed"); // the default would also show aborted results
        try (var consumer = new KafkaConsumer<>(options, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(PREFIX + ".labels"));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(record.value()); // JSON; the key is the item's id
                }
            }
        }
    }
}
