// A C++ service with planted bugs, which xinetd runs for each client. It keeps parcels in files.
//
// A request is a line of a command and its words. A reply is a line with a length, and then that many bytes.
//
//   PUT ID TOKEN BODY   stores a parcel
//   GET ID TOKEN        fetches it
//   WEIGH ID            loads it, and tells the length of its body
//   LABEL NUMBER        sends one of the labels
//   LABELS LENGTH       sends the start of the list of labels
//   SIGN NAME           signs a receipt
#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

using Label = std::array<char, 64>;

struct Parcel {
    char token[48];
    char body[64];
};

static std::string path_of(std::string id) {
    std::replace(id.begin(), id.end(), '/', '_');
    return "/srv/locker/" + id;
}

static bool load(const std::string &id, Parcel &parcel) {
    std::ifstream file(path_of(id));
    return file.getline(parcel.token, sizeof parcel.token) && file.getline(parcel.body, sizeof parcel.body);
}

static std::string put(const std::string &id, const std::string &token, const std::string &body) {
    std::ofstream file(path_of(id));
    file << token << '\n' << body << std::endl;
    return file ? "stored" : "refused";
}

static std::string get(const std::string &id, const std::string &token) {
    Parcel parcel{};
    return load(id, parcel) && token == parcel.token ? parcel.body : "refused";
}

// Planted bug: a long name overflows the buffer.
[[gnu::noinline]] static size_t sign(const std::string &name) {
    char receipt[40];
    *std::copy(name.begin(), name.end(), receipt) = '\0';
    return std::strlen(receipt);
}

class Locker {
  public:
    std::string serve(const std::string &line) {
        std::string command;
        std::string first;
        std::string second;
        std::string third;
        std::istringstream(line) >> command >> first >> second >> third;
        if (command == "PUT") {
            return put(first, second, third);
        }
        if (command == "GET") {
            return get(first, second);
        }
        if (command == "WEIGH") {
            return load(first, *weighed) ? std::to_string(std::strlen(weighed->body)) : "refused";
        }
        if (command == "LABEL") {
            // Planted bug: the number is not checked.
            const Label &label = labels[std::stoul(first)];
            return std::string(label.data(), strnlen(label.data(), label.size()));
        }
        if (command == "LABELS") {
            // Planted bug: nor is the length.
            return std::string(labels.front().data(), std::stoul(first));
        }
        if (command == "SIGN") {
            return "signed " + std::to_string(sign(first));
        }
        return "what?";
    }

  private:
    // These are allocated in this order, and so lie side by side in the heap.
    std::vector<Label> labels{{"fragile"}, {"heavy"}, {"urgent"}};
    std::unique_ptr<Parcel> weighed = std::make_unique<Parcel>();
};

int main() {
    Locker locker;
    for (std::string line; std::getline(std::cin, line);) {
        const std::string reply = locker.serve(line);
        std::cout << reply.size() << '\n' << reply << std::flush;
    }
}
