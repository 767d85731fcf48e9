#include "io/npz/zip_format.hpp"

#include "core/fail.hpp"

#if defined(KILN_WITH_LIBZIP)
#include <zip.h>

#include <algorithm>
#include <exception>
#include <memory>

#include "data/input_file.hpp"

namespace kiln::detail::zip {
namespace {

struct ErrorRecord : zip_error_t {
  ErrorRecord() { zip_error_init(this); }
  ErrorRecord(const ErrorRecord&) = delete;
  ErrorRecord& operator=(const ErrorRecord&) = delete;
  ~ErrorRecord() { zip_error_fini(this); }
};

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

/// Takes over `source`, which is null if making it has set `error`.
Archive open_archive(zip_source_t* source, int flags, ErrorRecord& error) {
  zip_t* const archive = source != nullptr ? zip_open_from_source(source, flags, &error) : nullptr;
  if (archive != nullptr) return {archive, zip_discard};
  zip_source_free(source);
  if (zip_error_code_zip(&error) == ZIP_ER_NOZIP)
    fail("not a zip archive, or it is truncated: its directory is missing or damaged");
  fail("cannot open the archive: {}", zip_error_strerror(&error));
}

/// A member whose declared size passes this check still gets its memory only as its data arrives.
void check_member(const zip_stat_t& member) {
  if (member.encryption_method != ZIP_EM_NONE) fail("'{}' is encrypted", member.name);
  const bool is_stored = member.comp_method == ZIP_CM_STORE;
  if (!is_stored && member.comp_method != ZIP_CM_DEFLATE)
    fail("'{}' is compressed by method {}, and not by deflate", member.name, member.comp_method);
  if (is_stored ? member.size != member.comp_size : member.size / best_compression > member.comp_size)
    fail("'{}' declares {} bytes, which its {} cannot hold", member.name, member.size, member.comp_size);
}

/// Reads a member from its start. The read that reaches its end checks its size and its CRC.
class MemberReader {
 public:
  MemberReader(std::shared_ptr<zip_t> archive, const zip_stat_t& member)
      : archive_(std::move(archive)),
        member_(member),
        file_(zip_fopen_index(archive_.get(), member.index, 0), [](zip_file_t* file) {
          if (file != nullptr) zip_fclose(file);
        }) {
    if (!file_) fail("the archive is damaged: {}", zip_strerror(archive_.get()));
  }

  std::string operator()(std::size_t count) {
    std::string content;
    for (std::size_t done = 0; done < count;) {
      if (done == content.size())
        content.resize(
            std::min<zip_uint64_t>(std::max<zip_uint64_t>(2 * done, member_.comp_size + 1), count));
      const std::size_t more = read(&content[done], content.size() - done);
      if (more == 0) refuse_size();
      done += more;
    }
    char spare = 0;
    if (position_ > member_.size || (position_ == member_.size && read(&spare, 1) != 0)) refuse_size();
    return content;
  }

 private:
  std::size_t read(char* target, std::size_t room) {
    const zip_int64_t count = zip_fread(file_.get(), target, room);
    // PyTorch can be told to skip the checksums, and then writes zeros.
    if (count < 0 && member_.crc == 0 && zip_error_code_zip(zip_file_get_error(file_.get())) == ZIP_ER_CRC)
      return 0;
    if (count < 0) fail("the data is damaged: {}", zip_file_strerror(file_.get()));
    position_ += count;
    return count;
  }

  [[noreturn]] void refuse_size() const {
    fail("the data is damaged: its size is not the declared {} bytes", member_.size);
  }

  std::shared_ptr<zip_t> archive_;
  zip_stat_t member_;
  std::shared_ptr<zip_file_t> file_;
  zip_uint64_t position_ = 0;
};

/// Answers libzip's callbacks for the members that it reads and for the archive that it writes. libzip's own
/// file output would not follow links, keep the owner or sync the file, as the sink does.
class Writer {
 public:
  Writer(std::span<const Member> members, const Sink& sink) : sink_(sink) {
    for (const Member& member : members) inputs_.push_back({this, &member});
  }

  void write(bool deflates) {
    ErrorRecord error;
    Input output{this, nullptr};
    Archive archive = open_archive(zip_source_function_create(answer, &output, &error), ZIP_TRUNCATE, error);
    for (Input& input : inputs_) add(archive.get(), input, deflates);
    if (zip_t* const closing = archive.release(); zip_close(closing) != 0) {
      archive.reset(closing);
      if (failure_) std::rethrow_exception(failure_);
      fail("cannot make the archive: {}", zip_strerror(closing));
    }
  }

 private:
  struct Input {
    Writer* writer;
    /// It is null for the archive itself.
    const Member* member;
  };

  static void add(zip_t* archive, Input& input, bool deflates) {
    const std::string& name = input.member->name;
    if (name.size() > 0xFFFF) fail("a name of {} bytes is too long for a zip archive", name.size());
    if (name.find('\0') != std::string::npos) fail("a name in a zip archive cannot hold a zero byte");
    zip_source_t* const source = zip_source_function(archive, answer, &input);
    const zip_int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    // NumPy deflates at this level too. libzip's default of 9 is much slower.
    const zip_uint32_t level = deflates ? 6 : 0;
    // With a fixed date, the same tensors always give the same file.
    constexpr zip_uint16_t first_day_of_1980 = 0x21;
    if (index < 0 ||
        zip_set_file_compression(archive, index, deflates ? ZIP_CM_DEFLATE : ZIP_CM_STORE, level) != 0 ||
        zip_file_set_dostime(archive, index, 0, first_day_of_1980, 0) != 0)
      fail("cannot add '{}': {}", name, zip_strerror(archive));
  }

  /// An exception must not pass through libzip, so it is kept until `zip_close` has returned.
  static zip_int64_t answer(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) noexcept {
    const auto [writer, member] = *static_cast<Input*>(state);
    try {
      return member != nullptr ? writer->answer_for_member(*member, data, size, command)
                               : writer->answer_for_archive(data, size, command);
    } catch (...) {
      writer->failure_ = std::current_exception();
      zip_error_set(&writer->error_, ZIP_ER_WRITE, 0);
      return -1;
    }
  }

  zip_int64_t answer_for_member(const Member& member, void* data, zip_uint64_t size,
                                zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, size);
      case ZIP_SOURCE_OPEN:
        content_ = member.content();
        unread_ = content_;
        return 0;
      case ZIP_SOURCE_READ: {
        const std::size_t count = unread_.copy(static_cast<char*>(data), size);
        unread_.remove_prefix(count);
        return static_cast<zip_int64_t>(count);
      }
      case ZIP_SOURCE_CLOSE: std::string().swap(content_); return 0;
      default: return 0;
    }
  }

  zip_int64_t answer_for_archive(void* data, zip_uint64_t size, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, size);
      case ZIP_SOURCE_TELL_WRITE: return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_WRITE:
        sink_(position_, {static_cast<const char*>(data), size});
        end_ = std::max(end_, position_ += size);
        return static_cast<zip_int64_t>(size);
      case ZIP_SOURCE_SEEK_WRITE:
        position_ = zip_source_seek_compute_offset(position_, end_, data, size, &error_);
        return position_ <= end_ ? 0 : -1;
      default: return 0;
    }
  }

  const Sink& sink_;
  std::vector<Input> inputs_;
  std::string content_;
  std::string_view unread_;
  std::size_t end_ = 0;
  std::size_t position_ = 0;
  ErrorRecord error_;
  std::exception_ptr failure_;
};

}  // namespace

std::vector<Member> parse(std::string_view file) {
  ErrorRecord error;
  const std::shared_ptr<zip_t> archive =
      open_archive(zip_source_buffer_create(file.data(), file.size(), 0, &error), ZIP_RDONLY, error);
  std::vector<Member> members;
  std::size_t unclaimed = file.size();
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member) != 0)
      fail("the archive is damaged: {}", zip_strerror(archive.get()));
    check_member(member);
    // Members that share their data could expand a small file without limit.
    if (member.comp_size > unclaimed) fail("the archive is damaged: its members overlap or pass its end");
    unclaimed -= member.comp_size;
    const auto open = [archive, member] { return Reader(MemberReader(archive, member)); };
    members.push_back({member.name, [open, member] { return open()(member.size); }, member.size, open});
  }
  return members;
}

void write(std::span<const Member> members, bool deflates, const Sink& sink) {
  // libzip writes no archive without members. Such an archive is only the 22 bytes that end a directory.
  if (members.empty()) return sink(0, std::string("PK\5\6").append(18, '\0'));
  Writer(members, sink).write(deflates);
}

}  // namespace kiln::detail::zip

#else

namespace kiln::detail::zip {

constexpr std::string_view cure = "install it and build Kiln again";

std::vector<Member> parse(std::string_view /*file*/) { fail("Kiln was built without libzip; {}", cure); }

void write(std::span<const Member> /*members*/, bool /*deflates*/, const Sink& /*sink*/) {
  fail("Kiln was built without libzip; {}", cure);
}

}  // namespace kiln::detail::zip

#endif
