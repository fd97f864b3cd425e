import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.uima.UIMAFramework;
import org.apache.uima.cas.CAS;
import org.apache.uima.cas.Type;
import org.apache.uima.cas.impl.XmiCasDeserializer;
import org.apache.uima.cas.text.AnnotationFS;
import org.apache.uima.jcas.tcas.Annotation;
import org.apache.uima.util.CasCreationUtils;
import org.apache.uima.util.XMLInputSource;

/** Posts each body to its URL with Java's HTTP client, loads the reply with UIMA, and prints a JSON line about it. */
public class UimaClient {
    public static void main(String[] urlsAndFiles) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int i = 0; i < urlsAndFiles.length; i += 2) {
            var body = Files.readString(Path.of(urlsAndFiles[i + 1]));
            var request = HttpRequest.newBuilder(URI.create(urlsAndFiles[i]))
                    .header("Content-Type", "application/json")
                    .POST(HttpRequest.BodyPublishers.ofString(body))
                    .build();
            var reply = client.send(request, HttpResponse.BodyHandlers.ofString());
            var line = new JsonObject();
            line.addProperty("status", reply.statusCode());
            if (reply.statusCode() == 200) {
                line.add("suggestions", suggestions(parse(body), parse(reply.body()).get("document").getAsString()));
            } else {
                line.addProperty("error", reply.body());
            }
            System.out.write((line + "\n").getBytes(UTF_8));
        }
        System.out.flush();
    }

    static JsonArray suggestions(JsonObject request, String reply) throws Exception {
        var layerName = request.getAsJsonObject("metadata").get("layer").getAsString();
        var feature = request.getAsJsonObject("metadata").get("feature").getAsString();
        CAS stored = load(request, request.getAsJsonObject("document").get("xmi").getAsString());
        CAS cas = load(request, reply);
        Type layer = cas.getTypeSystem().getType(layerName);
        var found = new JsonArray();
        for (AnnotationFS annotation : cas.<AnnotationFS>getAnnotationIndex(layer)) {
            if (!annotation.getBooleanValue(layer.getFeatureByBaseName("inception_internal_predicted"))) {
                continue;
            }
            var suggestion = new JsonObject();
            suggestion.addProperty("text", annotation.getCoveredText());
            suggestion.addProperty("score", annotation.getDoubleValue(layer.getFeatureByBaseName(feature + "_score")));
            for (var end : new String[] {"Governor", "Dependent"}) {
                if (layer.getFeatureByBaseName(end) != null) {
                    // The look-up that makes INCEpTION drop a relation whose endpoints are not copies.
                    var sent = (Annotation) annotation.getFeatureValue(layer.getFeatureByBaseName(end));
                    var type = stored.getTypeSystem().getType(sent.getType().getName());
                    var match = stored.<Annotation>select(type).at(sent).findFirst();
                    suggestion.addProperty(end, match.map(Annotation::getCoveredText).orElse(null));
                }
            }
            found.add(suggestion);
        }
        return found;
    }

    static CAS load(JsonObject request, String xmi) throws Exception {
        var source = new XMLInputSource(stream(request.get("typeSystem").getAsString()));
        CAS cas = CasCreationUtils.createCas(UIMAFramework.getXMLParser().parseTypeSystemDescription(source), null, null);
        XmiCasDeserializer.deserialize(stream(xmi), cas, false);
        return cas;
    }

    static JsonObject parse(String json) {
        return JsonParser.parseString(json).getAsJsonObject();
    }

    static ByteArrayInputStream stream(String text) {
        return new ByteArrayInputStream(text.getBytes(UTF_8));
    }
}
