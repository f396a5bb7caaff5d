import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts each pair of a URL and a body with Java's default client, and prints each reply on a line. */
public class Post {
    public static void main(String[] pairs) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int at = 0; at < pairs.length; at += 2) {
            var body = HttpRequest.BodyPublishers.ofString(pairs[at + 1]);
            var request = HttpRequest.newBuilder(URI.create(pairs[at])).POST(body).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
